import { defineConfig } from 'vitest/config';

// Separate from `npm test`, because the test setup cannot download Chromium.
export default defineConfig({
  test: {
    include: ['test/web/*.browser.ts'],
    testTimeout: 300_000,
    hookTimeout: 180_000,
    expect: { poll: { timeout: 120_000 } },
  },
});
