import type { Manifest } from './kinds.ts';
import type { SandboxState } from './sandbox-state.ts';

export interface VolumeOptions {
  /** The delay from the deletion of a volume's last pod on a node to that of its VolumeAttachment. Default 50. */
  detachMs?: number;
}

interface Attachment {
  volume: string;
  node: string;
  podUids: Set<string>;
  detached: Promise<void>;
  markDetached(): void;
}

/** Attaches and detaches CSI volumes. A ReadWriteOnce volume is attached to one node at a time. */
export class Volumes {
  private readonly attachments = new Map<string, Attachment>();
  private readonly state: SandboxState;
  private readonly options: VolumeOptions;

  constructor(state: SandboxState, options: VolumeOptions) {
    this.state = state;
    this.options = options;
  }

  async attach(pod: Manifest): Promise<void> {
    const { api, scope } = this.state;
    for (const { persistentVolumeClaim } of pod.spec.volumes ?? []) {
      if (!persistentVolumeClaim) continue;
      let volume: Manifest | undefined;
      await scope.write(async () => {
        const claim = await api.get(
          'PersistentVolumeClaim',
          `${pod.metadata.namespace}/${persistentVolumeClaim.claimName}`,
        );
        if (claim.spec.volumeName) volume = await api.get('PersistentVolume', claim.spec.volumeName);
      });
      if (volume?.spec.csi) await this.attachVolume(pod, volume);
    }
  }

  release(pod: Manifest): void {
    const { api, scope } = this.state;
    for (const [name, attachment] of this.attachments) {
      if (!attachment.podUids.delete(pod.metadata.uid)) continue;
      scope.after(this.options.detachMs ?? 50, async () => {
        if (attachment.podUids.size > 0) return;
        this.attachments.delete(name);
        await scope.write(() => api.delete('VolumeAttachment', name));
        attachment.markDetached();
      });
    }
  }

  private async attachVolume(pod: Manifest, { metadata, spec }: Manifest): Promise<void> {
    const { api, scope, pods } = this.state;
    const node = pod.spec.nodeName;
    const isMultiAttach = spec.accessModes.some((mode: string) => mode.endsWith('Many'));
    const findOtherAttachment = () =>
      [...this.attachments.values()].find(
        (attachment) => attachment.volume === metadata.name && attachment.node !== node,
      );
    while (!isMultiAttach && findOtherAttachment()) await findOtherAttachment()?.detached;
    if (!pods.objects.has(pod.metadata.uid)) return;
    const name = `csi-${metadata.name}-${node}`;
    if (this.attachments.get(name)?.podUids.add(pod.metadata.uid)) return;
    const { promise: detached, resolve: markDetached } = Promise.withResolvers<void>();
    this.attachments.set(name, {
      volume: metadata.name,
      node,
      podUids: new Set([pod.metadata.uid]),
      detached,
      markDetached,
    });
    const attachment = { attacher: spec.csi.driver, nodeName: node, source: { persistentVolumeName: metadata.name } };
    await scope.write(() => api.create({ kind: 'VolumeAttachment', metadata: { name }, spec: attachment }));
    await scope.write(() => this.markAttached(name));
  }

  private markAttached(name: string): Promise<Manifest> {
    const path = `/apis/storage.k8s.io/v1/volumeattachments/${name}/status`;
    return this.state.api.request('PATCH', path, { status: { attached: true } });
  }
}
