import {
  type Document,
  isMap,
  isNode,
  isScalar,
  isSeq,
  Lexer,
  LineCounter,
  Parser,
  parseAllDocuments,
  visit,
} from 'yaml';
import { InputError } from '../model/errors.ts';

export const MAX_BYTES = 256 * 1024;
export const MAX_DEPTH = 20;
export const MAX_ALIASES = 100;

/** Artifacts of text pasted from a web page. YAML would parse a non-ASCII space as part of a key. */
const PASTE_ARTIFACTS: [RegExp, string][] = [
  [
    /^[ -]*(?:\w+:)?[\u00a0\u2000-\u200b\u202f\u3000]/m,
    'This line has a no-break or other special space. Use plain ones.',
  ],
  [/^```/m, 'This is a Markdown fence. Remove it.'],
  [/^ *\/\/ /m, 'JSON and YAML have no // comments. Start a comment with #.'],
];

export type Path = readonly PropertyKey[];

/** A parsed document with a lookup from setting paths to line numbers. */
export interface Source {
  value: unknown;
  /** Returns `FILE:LINE` of the setting at `path`, or of its nearest existing ancestor. */
  locate(path: Path): string;
}

/** Quotes only the first word of `key`, which may be a mistyped `key:secret`. */
export function quoteKey(key: unknown): string {
  const [word = ''] = /^[\p{L}\d_.-]{0,40}/u.exec(String(key)) ?? [];
  return `"${word}${word === String(key) ? '' : '…'}"`;
}

/** Parses one YAML or JSON document. Errors never include values, which may be secrets. */
export function parseDocument(text: string, file: string): Source {
  if (Buffer.byteLength(text) > MAX_BYTES) throw createTooLargeError(file);
  const lineCounter = new LineCounter();
  const formatLocation = (offset = 0): string => `${file}:${lineCounter.linePos(offset).line}`;
  const throwAt = (offset: number | undefined, message: string): never => {
    throw new InputError(`${formatLocation(offset)}: ${message}`);
  };
  const normalizedText = text.replace(/\r\n?/g, '\n');
  // Check depth first: the composer is recursive, and a stack overflow can abort the process.
  const parser = new Parser(lineCounter.addNewLine);
  lineCounter.addNewLine(0);
  for (const token of new Lexer().lex(normalizedText)) {
    Array.from(parser.next(token));
    if (parser.stack.length > 2 * MAX_DEPTH) throwAt(parser.offset, MAX_DEPTH_MESSAGE);
  }
  for (const [pattern, message] of PASTE_ARTIFACTS) {
    const offset = normalizedText.search(pattern);
    if (offset >= 0) throwAt(offset, message);
  }
  // `uniqueKeys` takes quadratic time and omits the key from its error, so `validateNodes` checks instead.
  const documents = parseAllDocuments(normalizedText, { merge: true, prettyErrors: false, uniqueKeys: false });
  for (const { errors, warnings } of documents) {
    for (const { code, pos, message } of [...errors, ...warnings]) {
      if (code === 'TAG_RESOLVE_FAILED') throwAt(pos[0], TAG_MESSAGE);
      throwAt(pos[0], `This is not valid YAML or JSON. ${message.split(': ')[0]}.`);
    }
  }
  const [document, secondDocument] = documents.filter(
    ({ contents }) => !(isScalar(contents) && contents.value === null),
  );
  if (!document) throw new InputError(`${file} is empty.`);
  if (secondDocument)
    throwAt(secondDocument.range[0], 'A second document starts here. A file must contain one document.');
  validateNodes(document, throwAt);
  try {
    return {
      value: document.toJS({ maxAliasCount: MAX_ALIASES }),
      locate: (path) => formatLocation(findOffset(document, path)),
    };
  } catch {
    throw new InputError(
      `${file}: An alias expands more than ${MAX_ALIASES} times, or << merges a value that is not a map.`,
    );
  }
}

export function createTooLargeError(file: string): InputError {
  return new InputError(`${file} is larger than the limit of ${MAX_BYTES / 1024} KiB.`);
}

const MAX_DEPTH_MESSAGE = `Settings are nested deeper than the limit of ${MAX_DEPTH} levels.`;
const TAG_MESSAGE = 'YAML reads a value that starts with ! as a tag. Put it in quotes.';

function validateNodes(document: Document, throwAt: (offset: number | undefined, message: string) => never): void {
  let aliasCount = 0;
  visit(document, (_, node, ancestors) => {
    if (!isNode(node)) return;
    const offset = node.range?.[0];
    if (ancestors.filter(isNode).length > MAX_DEPTH) throwAt(offset, MAX_DEPTH_MESSAGE);
    if (node.tag === '!') throwAt(offset, TAG_MESSAGE);
  });
  visit(document, {
    Alias(_, alias) {
      if (++aliasCount > MAX_ALIASES)
        throwAt(alias.range?.[0], `The file exceeds the limit of ${MAX_ALIASES} aliases.`);
      if (!alias.resolve(document)) throwAt(alias.range?.[0], 'A value that starts with * needs quotes, or an anchor.');
    },
    Map(_, map) {
      const seenKeys = new Set<unknown>();
      for (const { key } of map.items) {
        if (!isScalar(key))
          return throwAt(map.range?.[0], 'A key must be a scalar. Check for an unexpanded {{template}}.');
        if (seenKeys.has(key.value)) throwAt(key.range?.[0], `The key ${quoteKey(key.value)} is given twice.`);
        seenKeys.add(key.value);
      }
    },
    Scalar(_, scalar) {
      const { value, source } = scalar;
      if (source?.includes('\uFFFD')) throwAt(scalar.range?.[0], 'This is not UTF-8 text. Save the file as UTF-8.');
      // Keep the source text: only the schema determines whether 1.30 is a number or a version.
      if (typeof value === 'number' && !(Number.isInteger(value) && `${value}` === source)) scalar.value = source;
    },
  });
}

function findOffset(document: Document, path: Path): number | undefined {
  let node: unknown = document.contents;
  let offset = document.contents?.range?.[0];
  for (const segment of path) {
    const matchesSegment = (key: unknown): boolean => String(key).toLowerCase() === String(segment).toLowerCase();
    const pair = isMap(node) ? node.items.findLast(({ key }) => matchesSegment(key)) : undefined;
    node = isSeq(node) ? node.items[Number(segment)] : pair?.value;
    const start = pair?.key ?? node;
    if (isNode(start)) offset = start.range?.[0];
  }
  return offset;
}
