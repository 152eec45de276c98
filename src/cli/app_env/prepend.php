<?php
// PHP runs this first under `keepwarm exec` and `keepwarm env`. It sends the http:// and https://
// streams through the proxy. keepwarm.ini holds its settings. PHP 5 must be able to parse it.

/*
 * In older PHP, an https:// call through a proxy leaves its host in the context as the name to
 * verify, so later TLS connections to other hosts fail (PHP's bug 74796). Nothing can unset that
 * option. So once PHP has set it, this object takes its place, and gives the right name each time.
 * It can't start sooner, because for STARTTLS only PHP knows the name.
 */
final class KeepwarmPeerName
{
    private $host = '', $redirectHost = '', $redirectStream = 0, $optionsInUse;

    public function __toString()
    {
        // PHP stores the result over this object. This leaves it a copy of the options to spoil.
        $this->optionsInUse = self::options();
        $this->takeOver();
        return $this->hostBeingOpened();
    }

    public function notice($event, $severity, $location)
    {
        if ($event === STREAM_NOTIFY_CONNECT) {
            $this->host = $this->hostBeingOpened();
            $this->redirectStream = 0;
            $set = self::options();
            if (isset($set['ssl']['peer_name']) && $set['ssl']['peer_name'] === $this->host) {
                $this->takeOver();
            }
        } elseif ($event === STREAM_NOTIFY_REDIRECTED) {
            $this->redirectHost = self::hostIn($location) ?: $this->host;
            // Resources are numbered in turn, and a redirect that fails leaves no stream behind.
            $this->redirectStream = (int) stream_context_create() + 1;
        }
    }

    private static function options()
    {
        return stream_context_get_options(stream_context_get_default());
    }

    private function takeOver()
    {
        stream_context_set_default(['ssl' => ['peer_name' => $this]]);
    }

    // If the app's call names no URL this is the last host, much as PHP would have it.
    private function hostBeingOpened()
    {
        if ($this->redirectStream && isset(get_resources('stream')[$this->redirectStream])) {
            return $this->redirectHost;
        }
        $calls = debug_backtrace(0, 3);
        foreach (isset($calls[2]['args']) ? $calls[2]['args'] : [] as $argument) {
            if ($host = self::hostIn($argument)) {
                return $host;
            }
        }
        return $this->host;
    }

    private static function hostIn($url)
    {
        $isText = is_string($url) || is_object($url) && method_exists($url, '__toString');
        $pattern = '~^(?:compress\.\w+://)?((?:https?|ftps|ssl|tls[\w.]*)://[^/?#]+)~i';
        return $isText && preg_match($pattern, (string) $url, $found)
            ? (string) parse_url($found[1], PHP_URL_HOST) : '';
    }
}

// php-fpm clears its workers' environment, so they take it from the ini file. A pool's own wins.
function keepwarm_restore_environment()
{
    $proxy = str_replace('tcp://', 'http://', get_cfg_var('keepwarm.proxy'));
    $bundle = get_cfg_var('keepwarm.bundle');
    $variables = ['http_proxy' => $proxy, 'https_proxy' => $proxy, 'SSL_CERT_FILE' => $bundle];
    foreach ($variables + get_cfg_var('keepwarm.variables') as $name => $value) {
        if ($value && function_exists('putenv') && getenv($name) === false) {
            putenv("$name=$value");
        }
    }
    // With putenv() disabled, curl goes direct. Streams don't, so they need the bundle.
    if ($bundle && !getenv('SSL_CERT_FILE') && !ini_get('openssl.cafile')) {
        stream_context_set_default(['ssl' => ['cafile' => $bundle]]);
    }
}

if (PHP_SAPI === 'fpm-fcgi') {
    keepwarm_restore_environment();
}
stream_context_set_default(['http' => ['proxy' => get_cfg_var('keepwarm.proxy')]]);
if (PHP_VERSION_ID >= 70000 && PHP_VERSION_ID < 80323 ||
    PHP_VERSION_ID >= 80400 && PHP_VERSION_ID < 80410) {
    stream_context_set_params(stream_context_get_default(),
                              ['notification' => [new KeepwarmPeerName(), 'notice']]);
}
if (get_cfg_var('keepwarm.own_prepend_file')) {
    require_once get_cfg_var('keepwarm.own_prepend_file');
}
