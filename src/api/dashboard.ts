import { createHash } from 'node:crypto';
import { readFile } from 'node:fs/promises';
import { createRequire } from 'node:module';
import type {} from '@fastify/swagger';
import type { FastifyInstance } from 'fastify';

const CONTENT_SECURITY_POLICY = [
  "default-src 'none'",
  "script-src 'self'",
  "style-src 'self'",
  "img-src 'self'",
  "connect-src 'self'",
  "base-uri 'none'",
  "form-action 'none'",
  "frame-ancestors 'none'",
  // With no policy allowed, the browser refuses to parse any string as markup or script.
  "require-trusted-types-for 'script'",
  "trusted-types 'none'",
].join('; ');

const HEADERS = {
  'content-security-policy': CONTENT_SECURITY_POLICY,
  'x-content-type-options': 'nosniff',
  'referrer-policy': 'no-referrer',
  'cross-origin-resource-policy': 'same-origin',
  'cache-control': 'no-cache',
};

const ASSET_FILES = [
  { url: '/', file: 'index.html', type: 'text/html; charset=utf-8' },
  { url: '/assets/app.js', file: 'assets/app.js', type: 'text/javascript; charset=utf-8' },
  { url: '/assets/style.css', file: 'assets/style.css', type: 'text/css; charset=utf-8' },
  { url: '/assets/icon.svg', file: 'assets/icon.svg', type: 'image/svg+xml' },
];

interface Asset {
  body: Buffer;
  etag: string;
}

/** Serves the built dashboard. The files hold no data, so they need no token. */
export async function registerDashboard(app: FastifyInstance): Promise<void> {
  for (const { url, file, type } of ASSET_FILES) {
    let asset: Asset | undefined;
    app.get(url, { schema: { hide: true } }, async (request, reply) => {
      asset ??= await loadAsset(file);
      reply.headers({ ...HEADERS, etag: asset.etag });
      if (request.headers['if-none-match'] === asset.etag) return reply.code(304).send();
      return reply.type(type).send(asset.body);
    });
  }
}

async function loadAsset(file: string): Promise<Asset> {
  // package.json maps #web/ to dist/web/, whether this module runs built or from source.
  const body = await readFile(createRequire(import.meta.url).resolve(`#web/${file}`));
  return { body, etag: `"${createHash('sha256').update(body).digest('base64url')}"` };
}
