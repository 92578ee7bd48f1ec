import type { V1LabelSelector, V1LabelSelectorRequirement } from '@kubernetes/client-node';
import { InputError } from './errors.ts';
import type { Labels } from './object.ts';

export type Selector = V1LabelSelector;
export type Requirement = V1LabelSelectorRequirement;

const OPERATOR_RANKS: Record<string, number> = { In: 0, Exists: 1, DoesNotExist: 2 };
const getRank = ({ operator }: Requirement): number => OPERATOR_RANKS[operator] ?? 3;

/** Lists `matchLabels` and `matchExpressions` together. Operators that an index can look up come first. */
export function listRequirements({ matchLabels, matchExpressions }: Selector): Requirement[] {
  const equalities = Object.entries(matchLabels ?? {}).map(([key, value]) => ({
    key,
    operator: 'In',
    values: [value],
  }));
  return [...equalities, ...(matchExpressions ?? [])].sort((a, b) => getRank(a) - getRank(b));
}

export function meetsRequirement(labels: Labels, { key, operator, values = [] }: V1LabelSelectorRequirement): boolean {
  const value = Object.hasOwn(labels, key) ? labels[key] : undefined;
  switch (operator) {
    case 'In':
      return value !== undefined && values.includes(value);
    case 'NotIn':
      return value === undefined || !values.includes(value);
    case 'Exists':
      return value !== undefined;
    case 'DoesNotExist':
      return value === undefined;
    case 'Gt':
      return /^-?\d+$/.test(value ?? '') && Number(value) > Number(values[0]);
    case 'Lt':
      return /^-?\d+$/.test(value ?? '') && Number(value) < Number(values[0]);
    default:
      return false;
  }
}

/** As in Kubernetes, an empty selector matches everything and an absent one nothing. */
export function matchesSelector(selector: Selector | undefined | null, labels: Labels): boolean {
  if (!selector) return false;
  for (const key in selector.matchLabels) if (labels[key] !== selector.matchLabels[key]) return false;
  return selector.matchExpressions?.every((requirement) => meetsRequirement(labels, requirement)) ?? true;
}

export function referencesLabel(selector: Selector | undefined | null, key: string): boolean {
  return (
    key in (selector?.matchLabels ?? {}) ||
    selector?.matchExpressions?.some((requirement) => requirement.key === key) === true
  );
}

const NAME = '[A-Za-z0-9](?:[-\\w.]{0,61}[A-Za-z0-9])?';
const KEY = `(?:[a-z0-9][-a-z0-9.]{0,252}/)?${NAME}`;
const EXISTENCE_PATTERN = new RegExp(`^(!?)\\s*(${KEY})$`);
const COMPARISON_PATTERN = new RegExp(`^(${KEY})\\s*(==|!=|=|>|<)\\s*(${NAME})?$`);
const MEMBERSHIP_PATTERN = new RegExp(`^(${KEY})\\s+(in|notin)\\s*\\(([^()]*)\\)$`);
const VALUE_PATTERN = new RegExp(`^(?:${NAME})?$`);
const OPERATORS: Record<string, string> = {
  ...{ '=': 'In', '==': 'In', in: 'In', '!=': 'NotIn', notin: 'NotIn', '>': 'Gt', '<': 'Lt' },
  ...{ '': 'Exists', '!': 'DoesNotExist' },
};

function parseRequirement(text: string): V1LabelSelectorRequirement {
  const presence = EXISTENCE_PATTERN.exec(text);
  if (presence) return { key: presence[2] ?? '', operator: OPERATORS[presence[1] ?? ''] ?? '' };
  const [, key, operator = '', list = ''] = COMPARISON_PATTERN.exec(text) ?? MEMBERSHIP_PATTERN.exec(text) ?? [];
  const values = list.split(',').map((value) => value.trim());
  if (!key || !values.every((value) => VALUE_PATTERN.test(value))) {
    throw new InputError(`"${text}" is not a label selector. Write it as for kubectl -l, such as pool=workers.`);
  }
  return { key, operator: OPERATORS[operator] ?? '', values };
}

/** Splits `text` at each comma outside parentheses. */
function splitRequirements(text: string): string[] {
  const parts: string[] = [];
  let [start, isInList] = [0, false];
  for (const { 0: delimiter, index } of text.matchAll(/[(),]/g)) {
    if (delimiter !== ',') isInList = delimiter === '(';
    else if (!isInList) {
      parts.push(text.slice(start, index));
      start = index + 1;
    }
  }
  return [...parts, text.slice(start)];
}

/** Parses kubectl's selector syntax. */
export function parseSelector(text: string): Selector {
  return { matchExpressions: splitRequirements(text).map((part) => parseRequirement(part.trim())) };
}

export function formatSelector({ matchLabels = {}, matchExpressions = [] }: Selector): string {
  const expressions = matchExpressions.map(({ key, operator, values = [] }) => {
    if (operator === 'Exists') return key;
    return operator === 'DoesNotExist' ? `!${key}` : `${key} ${operator.toLowerCase()} (${values.join(',')})`;
  });
  return [...Object.entries(matchLabels).map(([key, value]) => `${key}=${value}`), ...expressions].join(',');
}
