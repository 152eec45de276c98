// Loaded through NODE_OPTIONS by `keepwarm exec` and `keepwarm env`. It sends the http and https
// modules and fetch() through the proxy in http_proxy, except for the hosts in no_proxy.
'use strict';

const http = require('http');
const https = require('https');
const net = require('net');
const tls = require('tls');

const bare = (host) => String(host).toLowerCase().replace(/^\[(.*)\]$/, '$1');
const authority = ({host, port}) => `${net.isIPv6(host) ? `[${host}]` : host}:${port}`;

const proxyAddress = /^http:\/\/([^/@]+):(\d+)\/?$/.exec(process.env.http_proxy || '');
const proxy = proxyAddress && {host: bare(proxyAddress[1]), port: Number(proxyAddress[2])};
const isProxy = (target) => authority(target) === authority(proxy);
const exceptions = (process.env.no_proxy || process.env.NO_PROXY || '')
    .split(/[\s,]+/).filter(Boolean).map((entry) => bare(entry.replace(/^\*?\./, '')));

// Where a connection should go by way of the proxy, or null if it should go directly.
function targetOf({host, port, socketPath}) {
  const target = {host: bare(host || 'localhost'), port: Number(port)};
  const isExcepted = (entry) => entry === '*' || [target.host, authority(target)].some(
      (name) => name === entry || name.endsWith(`.${entry}`));
  return socketPath || isProxy(target) || exceptions.some(isExcepted) ? null : target;
}

function openTunnel(target, tlsOptions, done) {
  const path = authority(target);
  const request = http.request({
    method: 'CONNECT', path, headers: {host: path}, createConnection: () => net.connect(proxy),
  });
  request.on('error', done);
  request.on('connect', (response, socket) => {
    if (response.statusCode !== 200) {
      socket.destroy();
      const status = `${response.statusCode} (${response.headers['proxy-status']})`;
      return done(new Error(`the proxy answered CONNECT ${path} with ${status}`));
    }
    try {
      done(null, tls.connect({...tlsOptions, host: target.host, path: undefined, socket}));
    } catch (error) {
      socket.destroy();
      done(error);
    }
  });
  request.end();
}

// With NODE_USE_ENV_PROXY, which is set for fetch(), the global agents use the proxy by themselves.
// But they then throw at a Host header of the app's own, and at axios's requests.
function restoreGlobalAgents() {
  for (const client of [http, https]) {
    const {proxyEnv, ...options} = client.globalAgent.options || {};
    if (proxyEnv) client.globalAgent = new client.Agent(options);
  }
}

function steerHttp() {
  const {addRequest, createConnection} = http.Agent.prototype;
  // Other kinds of agent borrow addRequest, and make their own way.
  const isSteered = (agent) => agent.protocol === 'http:' && !(agent instanceof https.Agent) &&
      !agent.proxy && !agent.proxyUri;

  http.Agent.prototype.addRequest = function(request, options, ...rest) {
    const target = isSteered(this) && targetOf(options);
    // In absolute form, so that a Host header of the app's own doesn't redirect the request.
    if (target && request.path.startsWith('/')) {
      request.path = `http://${authority(target)}${request.path}`;
    }
    return addRequest.call(this, request, options, ...rest);
  };
  http.Agent.prototype.createConnection = function(options, ...rest) {
    const steered = typeof options === 'object' && targetOf(options);
    return createConnection.call(this, steered ? {...options, ...proxy} : options, ...rest);
  };
}

function steerHttps() {
  const {createConnection} = https.Agent.prototype;
  https.Agent.prototype.createConnection = function(options, done, ...rest) {
    const target = typeof done === 'function' && !options.socket && targetOf(options);
    if (!target) return createConnection.call(this, options, done, ...rest);
    // The agent counts only sockets that it has, so one stands in to keep maxSockets meanwhile.
    const name = this.getName(options);
    const standIn = Object.assign(new net.Socket(), {connecting: true}).on('error', () => {});
    const sockets = this.sockets[name] = this.sockets[name] || [];
    sockets.push(standIn);
    openTunnel(target, options, (error, socket) => {
      sockets.splice(sockets.indexOf(standIn), 1);
      // Its queue moves on only when a socket closes, so a failure has to come from one.
      if (error) setImmediate(() => standIn.destroy(error));
      done(null, socket || standIn);
    });
  };
}

// axios reads https_proxy itself. It then sends the proxy an https:// URL in the clear, and drops its
// httpsAgent with the client certificate in it. Such a request is turned back into what the app made.
function tunnelForAxios() {
  const {request} = http;
  http.request = function(options, ...rest) {
    const url = options && options.agents &&
        /^https:\/\/(?:[^/?]*@)?([^/?]+?)(?::(\d+))?([/?].*)?$/.exec(options.path);
    if (!url || !isProxy({host: bare(options.hostname), port: options.port})) {
      return request.call(this, options, ...rest);
    }
    const [, host, port = 443, path = '/'] = url;
    return https.request({
      ...options, protocol: 'https:', host: bare(host), hostname: bare(host), port, path,
      agent: options.agents.https,
    }, ...rest);
  };
}

function connectForFetch({hostname, protocol, port}, done) {
  const isSecure = protocol === 'https:';
  const origin = {host: bare(hostname), port: Number(port) || (isSecure ? 443 : 80)};
  const target = targetOf(origin);
  const tlsOptions = {servername: net.isIP(origin.host) ? undefined : origin.host};
  const whenOpen = (error, socket) => {
    if (error) return done(error, null);
    socket.once('error', done).once(isSecure ? 'secureConnect' : 'connect', () => {
      socket.off('error', done).on('error', () => {}).setNoDelay(true);
      done(null, socket);
    });
  };
  if (!isSecure) whenOpen(null, net.connect(target ? proxy : origin));
  else if (!target) whenOpen(null, tls.connect({...tlsOptions, ...origin}));
  else openTunnel(target, tlsOptions, whenOpen);
}

function steerFetch() {
  // Looking at Response makes Node load fetch's dispatcher, whose class it exports nowhere else.
  const key = Symbol.for('undici.globalDispatcher.1');
  const Dispatcher = globalThis.Response && globalThis[key] && globalThis[key].constructor;
  if (Dispatcher && Dispatcher.name === 'Agent') {
    globalThis[key] = new Dispatcher({connect: connectForFetch});
  }
}

if (proxy) {
  restoreGlobalAgents();
  steerHttp();
  steerHttps();
  tunnelForAxios();
  steerFetch();
}
