export interface Edge<State> {
  from: State;
  signal: string;
  to: State;
}

/** Explores every state that `signals` can reach from `initial`, through the function that the reducer uses. */
export function buildStateGraph<State extends { phase: string }>(
  initial: State,
  signals: readonly string[],
  advance: (state: State, signal: any) => State | undefined,
) {
  const statesByKey = new Map([[JSON.stringify(initial), initial]]);
  const edges: Edge<State>[] = [];
  for (const from of statesByKey.values()) {
    for (const signal of signals) {
      const next = advance(from, signal);
      const to = next && statesByKey.getOrInsert(JSON.stringify(next), next);
      if (to && to !== from) edges.push({ from, signal, to });
    }
  }
  const states = [...statesByKey.values()];
  const incomingEdges = Map.groupBy(edges, ({ to }) => to);
  return {
    states,
    edges,
    /** The states from which `allowedSignals` lead to none of `phases`. */
    findStatesNotReaching(phases: string[], allowedSignals = signals) {
      const reaching = new Set(states.filter(({ phase }) => phases.includes(phase)));
      for (const state of reaching)
        for (const { from, signal } of incomingEdges.get(state) ?? [])
          if (allowedSignals.includes(signal)) reaching.add(from);
      return states.filter((state) => !reaching.has(state));
    },
  };
}

export const listPhases = (states: { phase: string }[]) => [...new Set(states.map(({ phase }) => phase))].sort();
export const listSignals = (edges: { signal: string }[]) => [...new Set(edges.map(({ signal }) => signal))].sort();
