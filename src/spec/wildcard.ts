import { RE2JS } from 're2js';

export type NameMatcher = (name: string) => boolean;

const EXPRESSION_BY_WILDCARD: Record<string, string> = { '*': '.*', '?': '.' };

/**
 * In `pattern`, `*` is any text, `?` is one character, and the rest is literal. RE2 matches in time linear in the
 * length of the name, where a RegExp would backtrack.
 */
export function compileWildcard(pattern: string): NameMatcher {
  const source = [...pattern].map((character) => EXPRESSION_BY_WILDCARD[character] ?? RE2JS.quote(character)).join('');
  const expression = RE2JS.compile(source, RE2JS.DOTALL);
  return (name) => expression.matches(name);
}
