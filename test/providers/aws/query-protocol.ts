// The Query protocol of Auto Scaling and EC2: a form in, XML out.

export class AwsApiError extends Error {
  readonly code: string;
  readonly status: number;

  constructor(code: string, message: string, status = 400) {
    super(message);
    this.code = code;
    this.status = status;
  }
}

/** `A.member.1.B=x` and EC2's `A.1.B=x` both become `{A: [{B: 'x'}]}`. */
export function parseForm(body: string): any {
  const root = {};
  for (const [name, value] of new URLSearchParams(body)) {
    const steps = name.split('.').filter((step) => step !== 'member');
    let at: any = root;
    for (const [index, step] of steps.entries()) {
      const key = /^\d+$/.test(step) ? Number(step) - 1 : step;
      const next = steps[index + 1];
      at[key] ??= next === undefined ? value : /^\d+$/.test(next) ? [] : {};
      at = at[key];
    }
  }
  return root;
}

export function toXml(value: unknown, item: 'member' | 'item'): string {
  if (value instanceof Date) return value.toISOString();
  if (Array.isArray(value)) return value.map((element) => toXml({ [item]: element }, item)).join('');
  if (typeof value !== 'object' || !value)
    return `${value}`.replace(/[<&>]/g, (character) => `&#${character.charCodeAt(0)};`);
  const fields = Object.entries(value).filter(([, inner]) => inner !== undefined);
  return fields.map(([name, inner]) => `<${name}>${toXml(inner, item)}</${name}>`).join('');
}

/** Returns an empty first page, then two items per page. AWS documents both short and empty pages. */
export function paginate<T>(items: T[], token?: string): [T[], string | undefined] {
  if (token === undefined && items.length > 1) return [[], '0'];
  const from = Number(token ?? 0);
  return [items.slice(from, from + 2), from + 2 < items.length ? `${from + 2}` : undefined];
}
