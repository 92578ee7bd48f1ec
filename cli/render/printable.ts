import { stripVTControlCharacters } from 'node:util';

const CONTROL_CHARS = /[\p{Cc}\p{Bidi_Control}\p{Zl}\p{Zp}]/gu;

/** Removes escape sequences and control characters, except newlines. Tabs become spaces. */
export function sanitizeText(text: string): string {
  if (text.search(CONTROL_CHARS) < 0) return text;
  return stripVTControlCharacters(text).replace(CONTROL_CHARS, (char) => ({ '\n': '\n', '\t': ' ' })[char] ?? '');
}

/** Returns a deep copy with every string sanitized. Only `message` and `serverMessage` keep newlines. */
export function sanitizeValue<T>(value: T, key = ''): T {
  if (typeof value === 'string') {
    const text = sanitizeText(value);
    return (key === 'message' || key === 'serverMessage' ? text : text.replaceAll('\n', ' ')) as T;
  }
  if (Array.isArray(value)) return value.map((item) => sanitizeValue(item)) as T;
  if (typeof value !== 'object' || value === null) return value;
  return Object.fromEntries(Object.entries(value).map(([name, item]) => [name, sanitizeValue(item, name)])) as T;
}
