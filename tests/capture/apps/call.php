<?php
// Calls $_GET['url'] in each way that PHP has, and prints what each answered.
$url = $_GET['url'];

$post = ['method' => 'POST', 'header' => 'Content-Type: text/plain', 'content' => 'pay'];
$answers[] = file_get_contents($url, false, stream_context_create(['http' => $post]));

$curl = curl_init($url);
curl_setopt($curl, CURLOPT_RETURNTRANSFER, true);
$answers[] = curl_exec($curl);

$host = parse_url($url, PHP_URL_HOST);
$socket = fsockopen("ssl://$host", 443);
fwrite($socket, "GET / HTTP/1.1\r\nHost: $host\r\nConnection: close\r\n\r\n");
$answers[] = explode("\r\n\r\n", stream_get_contents($socket))[1];

$answers[] = (new SoapClient(null, ['location' => "{$url}soap", 'uri' => 'urn:shop']))->pay();

echo implode(' ', $answers);
