/** How many minor versions a kubelet may be behind the API server. */
const MAX_MINOR_VERSION_SKEW = 3;

const parseMinorVersion = (version: string): number => Number(/^v?\d+\.(\d+)/.exec(version)?.[1]);

/** The `target` `v1.34` matches any patch version, and `v1.34.2` any vendor suffix. */
export function isAtTarget(kubeletVersion: string, target: string): boolean {
  return kubeletVersion.startsWith(target) && !/^\w/.test(kubeletVersion.slice(target.length));
}

export function getVersionSkewError(kubeletVersion: string, serverVersion: string): string | undefined {
  const skew = parseMinorVersion(serverVersion) - parseMinorVersion(kubeletVersion);
  if (skew < 0) return `kubelet ${kubeletVersion} is newer than the API server (${serverVersion})`;
  if (!(skew > MAX_MINOR_VERSION_SKEW)) return undefined;
  return `kubelet ${kubeletVersion} is more than ${MAX_MINOR_VERSION_SKEW} minor versions behind the API server (${serverVersion})`;
}
