import { expect, test } from 'vitest';
import { InputError } from '../../src/model/errors.ts';
import { parseSelector } from '../../src/model/selector.ts';

test('a comma separates requirements only outside parentheses', () => {
  expect(parseSelector('a in (x, y),!b,c notin (z,w)').matchExpressions).toEqual([
    { key: 'a', operator: 'In', values: ['x', 'y'] },
    { key: 'b', operator: 'DoesNotExist' },
    { key: 'c', operator: 'NotIn', values: ['z', 'w'] },
  ]);
});

test.each(['a in (x,y', 'a in x,y)', 'a in ((x,y))', 'a,'])('rejects the selector %s', (text) => {
  expect(() => parseSelector(text)).toThrow(InputError);
});

// A quadratic split would exceed the test timeout.
test('parses a selector of 300,000 requirements', () => {
  expect(parseSelector(`${'a,'.repeat(299_999)}a`).matchExpressions).toHaveLength(300_000);
});
