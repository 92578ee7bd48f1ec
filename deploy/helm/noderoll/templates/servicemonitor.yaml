{{- if .Values.serviceMonitor.enabled }}
{{- $server := list . "server" }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "noderoll.metadata" $server | nindent 2 }}
  {{- with .Values.serviceMonitor.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels: {{- include "noderoll.selector" $server | nindent 6 }}
  endpoints:
    {{- $token := dict "credentials" (dict "name" .Values.secretName "key" "METRICS_TOKEN") }}
    {{- /* Without honorLabels, a blocker's namespace label would be overwritten by the scrape target's. */}}
    {{- $endpoint := dict "port" "api" "scheme" (include "noderoll.scheme" .) "honorLabels" true "authorization" $token }}
    - {{ mergeOverwrite $endpoint .Values.serviceMonitor.endpoint | toJson }}
{{- end }}
