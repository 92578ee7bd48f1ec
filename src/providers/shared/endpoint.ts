import { httpUrl } from './settings.ts';

/** A cloud API endpoint. It receives access tokens, so plain HTTP is allowed only on loopback. */
export const cloudEndpoint = httpUrl.refine((text) => {
  const url = URL.parse(text);
  return !url || url.protocol === 'https:' || ['127.0.0.1', 'localhost', '[::1]'].includes(url.hostname);
}, 'must be an https URL');
