import { useEffect } from 'preact/hooks';
import { Store } from '../api/store.ts';
import { createLink, parseRoute, type Route } from '../model/route.ts';

export const currentRoute = new Store<Route>(parseRoute(location.hash));

addEventListener('hashchange', () => currentRoute.set(parseRoute(location.hash)));

/** Merges `changes` into the route's query, without adding a history entry. */
export function updateQuery(changes: Route['query']): void {
  const { path, query } = currentRoute.value;
  const route = { path, query: { ...query, ...changes } };
  currentRoute.set(route);
  history.replaceState(null, '', createLink(route.path, route.query));
}

export function useTitle(title: string): void {
  useEffect(() => {
    document.title = `${title} · noderoll`;
  }, [title]);
}
