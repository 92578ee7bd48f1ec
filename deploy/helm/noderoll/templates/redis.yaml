{{- if .Values.redis.enabled }}
{{- $redis := list . "redis" }}
# A Deployment that can surge and has no claim, so that a rollout moves it by handover with no allowlist entry.
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "noderoll.metadata" $redis | nindent 2 }}
spec:
  replicas: 1
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {{- include "noderoll.selector" $redis | nindent 6 }}
  template:
    metadata:
      labels: {{- include "noderoll.labels" $redis | nindent 8 }}
    spec:
      {{- include "noderoll.pod" (list . 999) | nindent 6 }}
      automountServiceAccountToken: false
      containers:
        - name: redis
          image: {{ quote .Values.redis.image }}
          workingDir: /data
          command:
            - sh
            - -c
            - |
              export REDISCLI_AUTH="${REDIS_PASSWORD:?is empty}"
              # Start from the data of the pod that this one replaces, if that still serves.
              timeout 30 redis-cli -h {{ include "noderoll.name" . }}-redis -p 6379 --rdb copy.rdb && mv copy.rdb dump.rdb
              exec redis-server --port "$PORT" --requirepass "$REDIS_PASSWORD" --save 60 1 --repl-diskless-sync-delay 0
          env:
            {{- include "noderoll.secret" (list . "REDIS_PASSWORD") | nindent 12 }}
            - {name: PORT, value: "6379"}
          ports:
            - {name: redis, containerPort: 6379}
          startupProbe:
            tcpSocket: {port: redis}
            periodSeconds: 1
            failureThreshold: 90
          livenessProbe:
            tcpSocket: {port: redis}
          readinessProbe:
            exec:
              command: [sh, -c, 'REDISCLI_AUTH="$REDIS_PASSWORD" redis-cli -e -p "$PORT" ping']
            periodSeconds: 2
            timeoutSeconds: 5
          resources: {{ toJson .Values.redis.resources }}
          {{- include "noderoll.confined" . | nindent 10 }}
          volumeMounts:
            - {name: data, mountPath: /data}
      volumes:
        - {name: data, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata: {{- include "noderoll.metadata" $redis | nindent 2 }}
spec:
  selector: {{- include "noderoll.selector" $redis | nindent 4 }}
  ports:
    - {name: redis, port: 6379, targetPort: redis}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "noderoll.metadata" $redis | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "noderoll.selector" $redis | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 6379}]
      from:
        - podSelector:
            matchLabels: {{- include "noderoll.selector" (list . "server") | nindent 14 }}
        - podSelector:
            matchLabels: {{- include "noderoll.selector" $redis | nindent 14 }}
{{- end }}
