import http from 'node:http';
import https from 'node:https';
import { BlockList, isIP } from 'node:net';
import { checkServerIdentity, createSecureContext } from 'node:tls';
import { getProxyForUrl } from 'proxy-from-env';
import { getErrorMessage, InputError } from '../../model/errors.ts';
import type { ClusterEntry, Identity } from './entries.ts';
import { readDataOrFile } from './identity.ts';

/** Creates a keep-alive agent without `maxSockets`, since each open watch holds a socket. */
export async function createAgent(server: URL, cluster: ClusterEntry, { cert, key }: Identity): Promise<http.Agent> {
  const ca = await readDataOrFile(cluster['certificate-authority-data'], cluster['certificate-authority']);
  const options: https.AgentOptions = {
    keepAlive: true,
    rejectUnauthorized: !cluster['insecure-skip-tls-verify'],
    ...(cluster['tls-server-name'] && { servername: cluster['tls-server-name'] }),
    // Through a SOCKS proxy, Node would check the certificate of a server that has only an IP address against localhost.
    checkServerIdentity: (_, peer) => checkServerIdentity(cluster['tls-server-name'] ?? getHostname(server), peer),
  };
  try {
    options.secureContext = createSecureContext({ ca, cert, key });
  } catch (error) {
    throw new InputError(`The kubeconfig's client certificate or key cannot be used: ${getErrorMessage(error)}`);
  }
  const isHttps = server.protocol === 'https:';
  const proxy = cluster['proxy-url'] ?? getProxyFromEnvironment(server);
  if (!proxy) return isHttps ? new https.Agent(options) : new http.Agent(options);
  // The error omits the URL, which may contain a password.
  if (!/^(?:https?|socks5h?):\/\//.test(proxy) || !URL.canParse(proxy)) {
    throw new InputError('The proxy-url or HTTPS_PROXY must be a URL that starts with http://, https:// or socks5://.');
  }
  if (proxy.startsWith('socks')) {
    // As in kubectl, the proxy resolves the name.
    return new (await import('socks-proxy-agent')).SocksProxyAgent(proxy.replace('socks5:', 'socks5h:'), options);
  }
  return new (isHttps ? https : http).Agent({ ...options, proxyEnv: { HTTP_PROXY: proxy, HTTPS_PROXY: proxy } });
}

/** Like kubectl, and unlike proxy-from-env, also exempts loopback, CIDR ranges and subdomains. */
export function getProxyFromEnvironment(server: URL): string | undefined {
  const host = getHostname(server);
  const noProxyEntries = (process.env.NO_PROXY || process.env.no_proxy || '').toLowerCase().split(/[\s,]+/);
  if (['localhost', '127.0.0.0/8', '::1/128', ...noProxyEntries].some((entry) => matchesNoProxyEntry(entry, host)))
    return undefined;
  const proxy = getProxyForUrl(server.href);
  // proxy-from-env prefixes a bare host:port with the server's scheme. kubectl uses plain HTTP.
  const proxyWithoutScheme = proxy.replace(/^https:\/\//, '');
  return [process.env.HTTPS_PROXY, process.env.https_proxy].includes(proxyWithoutScheme) && proxyWithoutScheme !== proxy
    ? `http://${proxyWithoutScheme}`
    : proxy || undefined;
}

function getHostname(server: URL): string {
  return server.hostname.replace(/^\[|\]$/g, '');
}

function matchesNoProxyEntry(entry: string, host: string): boolean {
  const [, network = '', prefixLength] = /^(.+)\/(\d+)$/.exec(entry) ?? [];
  const version = isIP(network);
  if (!version) return entry !== '' && `.${host}`.endsWith(`.${entry}`);
  if (isIP(host) !== version || Number(prefixLength) > (version === 4 ? 32 : 128)) return false;
  const family = version === 4 ? 'ipv4' : 'ipv6';
  const range = new BlockList();
  range.addSubnet(network, Number(prefixLength), family);
  return range.check(host, family);
}
