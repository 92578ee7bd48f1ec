{{- define "noderoll.name" -}}
{{- ternary .Release.Name (printf "%s-noderoll" .Release.Name) (contains "noderoll" .Release.Name) | trunc 56 | trimSuffix "-" -}}
{{- end }}

{{/* Takes a list of the root and a component. */}}
{{- define "noderoll.selector" -}}
app.kubernetes.io/name: noderoll
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* A rollout drains the nodes of pods with this part-of label last. */}}
{{- define "noderoll.labels" -}}
{{ include "noderoll.selector" . }}
app.kubernetes.io/part-of: noderoll
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end }}

{{- define "noderoll.metadata" -}}
name: {{ include "noderoll.name" (first .) }}{{ if eq (last .) "redis" }}-redis{{ end }}
namespace: {{ (first .).Release.Namespace | quote }}
labels: {{- include "noderoll.labels" . | nindent 2 }}
{{- end }}

{{- define "noderoll.config" -}}
{{- $config := deepCopy .Values.config }}
{{- if .Values.serviceMonitor.enabled }}
{{- $token := dict "tokenFrom" "METRICS_TOKEN" "role" "viewer" }}
{{- $config = merge $config (dict "access" (dict "tokens" (dict "prometheus" $token))) }}
{{- end }}
{{- toYaml $config }}
{{- end }}

{{- define "noderoll.scheme" -}}
{{ if .Values.config.tls }}https{{ else }}http{{ end }}
{{- end }}

{{/* Takes a list of the root and a user id. */}}
{{- define "noderoll.pod" -}}
{{- $values := (first .).Values -}}
enableServiceLinks: false
imagePullSecrets: {{ toJson $values.imagePullSecrets }}
nodeSelector: {{ toJson $values.nodeSelector }}
tolerations: {{ toJson $values.tolerations }}
{{- with $values.priorityClassName }}
priorityClassName: {{ quote . }}
{{- end }}
securityContext:
  runAsNonRoot: true
  runAsUser: {{ last . }}
  runAsGroup: 1000
  fsGroup: 1000
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "noderoll.confined" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* Takes a list of the root and a key. A pod does not start while the key is missing. */}}
{{- define "noderoll.secret" -}}
- name: {{ last . }}
  valueFrom:
    secretKeyRef: {name: {{ (first .).Values.secretName | quote }}, key: {{ last . }}}
{{- end }}
