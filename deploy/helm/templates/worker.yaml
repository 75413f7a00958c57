{{- $self := list $ "worker" }}
{{- $orchestrator := list $ "orchestrator" }}
{{- $worker := .Values.worker }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "evgraft.metadata" $self | nindent 2 }}
spec:
  replicas: {{ $worker.replicas }}
  selector:
    matchLabels: {{- include "evgraft.labels" $self | nindent 6 }}
  template:
    metadata:
      labels: {{- include "evgraft.labels" $self | nindent 8 }}
    spec:
      {{- include "evgraft.pod" $self | nindent 6 }}
      terminationGracePeriodSeconds: {{ add $worker.drainSeconds 30 }}
      containers:
        # A worker listens on no port and so has no probe: the orchestrator judges it by its lease.
        - {{- include "evgraft.container" $self | nindent 10 }}
          args:
            - worker
            - --config=/keys/settings.toml
            - --name=$(POD)
            - --slots={{ int $worker.slots }}
            - --set=memory_mib={{ mul $worker.slots 1024 }}
            - --set=drain_seconds={{ int $worker.drainSeconds }}
            - --set=cache_mib={{ int $worker.cacheMib }}
            {{- range until (int .Values.orchestrator.replicas) }}
            - --server=https://{{ include "evgraft.name" $orchestrator }}-{{ . }}.{{ include "evgraft.domain" $orchestrator }}:7070
            {{- end }}
          env: {{- include "evgraft.env" $self | nindent 12 }}
          resources:
            requests:
              cpu: {{ int $worker.slots | quote }}
              memory: {{ int $worker.slots }}Gi
              ephemeral-storage: {{ int $worker.cacheMib }}Mi
          volumeMounts:
            - { name: keys, mountPath: /keys, readOnly: true }
            - { name: cache, mountPath: /cache }
      volumes:
        - name: keys
          secret: { secretName: {{ quote .Values.credentials.workerSecret }}, defaultMode: 0440 }
        - { name: cache, emptyDir: {} }
