import { exportJWK, generateKeyPair, SignJWT } from 'jose';
import { startHttpDouble } from './http-double.ts';

/** Starts a fake OpenID provider that serves a discovery document and a key set. */
export async function startIssuer() {
  const { publicKey, privateKey } = await generateKeyPair('ES256');
  const keys = [{ ...(await exportJWK(publicKey)), kid: 'one' }];
  const server = await startHttpDouble((reply, { url }) =>
    reply.end(JSON.stringify(url === '/keys' ? { keys } : { issuer: server.url, jwks_uri: `${server.url}/keys` })),
  );
  const sign = (claims: object, key = privateKey) =>
    new SignJWT({ iss: server.url, aud: 'noderoll', sub: 'u1', exp: Math.floor(Date.now() / 1000) + 600, ...claims })
      .setProtectedHeader({ alg: 'ES256', kid: 'one' })
      .sign(key);
  return { ...server, sign };
}
