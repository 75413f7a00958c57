{{- $self := list $ "orchestrator" }}
{{- $etcd := list $ "etcd" }}
{{- $etcdSecret := ternary (include "evgraft.name" $etcd) .Values.etcd.tlsSecret (empty .Values.etcd.endpoints) }}
{{- if not (hasPrefix "s3://" .Values.artifacts.url) }}{{ fail "set artifacts.url to s3://BUCKET/PREFIX" }}{{ end }}
{{- include "evgraft.members" $self }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "evgraft.labels" $self | nindent 4 }}
spec:
  type: {{ .Values.orchestrator.serviceType }}
  selector: {{- include "evgraft.labels" $self | nindent 4 }}
  ports:
    - { name: https, port: 7070 }
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "evgraft.metadata" $self | nindent 2 }}
spec:
  serviceName: {{ include "evgraft.name" $self }}
  replicas: {{ .Values.orchestrator.replicas }}
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "evgraft.labels" $self | nindent 6 }}
  template:
    metadata:
      labels: {{- include "evgraft.labels" $self | nindent 8 }}
    spec:
      {{- include "evgraft.pod" $self | nindent 6 }}
      serviceAccountName: {{ .Values.orchestrator.serviceAccountName | quote }}
      containers:
        - {{- include "evgraft.container" $self | nindent 10 }}
          args:
            - serve
            - --config=/keys/settings.toml
            - --listen=0.0.0.0:7070
            - --advertise=https://$(POD).{{ include "evgraft.domain" $self }}:7070
            - {{ print "--artifacts=" .Values.artifacts.url | quote }}
            {{- range .Values.etcd.endpoints }}
            - {{ print "--etcd=" . | quote }}
            {{- else }}
            {{- range until (int $.Values.etcd.replicas) }}
            - --etcd=https://{{ include "evgraft.name" $etcd }}-{{ . }}.{{ include "evgraft.domain" $etcd }}:2379
            {{- end }}
            {{- end }}
          env:
            {{- include "evgraft.env" $self | nindent 12 }}
            {{- if $etcdSecret }}
            - { name: EVGRAFT_ETCD_CA_FILE, value: /etcd-tls/ca.crt }
            - { name: EVGRAFT_ETCD_CERT_FILE, value: /etcd-tls/tls.crt }
            - { name: EVGRAFT_ETCD_KEY_FILE, value: /etcd-tls/tls.key }
            {{- end }}
            {{- with .Values.etcd.passwordSecret }}
            - name: EVGRAFT_ETCD_USER
              valueFrom: { secretKeyRef: { name: {{ quote . }}, key: user } }
            - name: EVGRAFT_ETCD_PASSWORD
              valueFrom: { secretKeyRef: { name: {{ quote . }}, key: password } }
            {{- end }}
          {{- with .Values.artifacts.secret }}
          envFrom:
            - secretRef: { name: {{ quote . }} }
          {{- end }}
          ports:
            - { name: https, containerPort: 7070 }
          # A standby counts as ready, or a rolling update would wait for it for ever.
          readinessProbe:
            httpGet: { path: /healthz, port: https }
          startupProbe:
            httpGet: { path: /healthz, port: https }
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: { path: /healthz, port: https }
            timeoutSeconds: 5
            failureThreshold: 6
          resources: {{ toJson .Values.orchestrator.resources }}
          volumeMounts:
            - { name: keys, mountPath: /keys, readOnly: true }
            - { name: scratch, mountPath: /tmp }
            {{- if $etcdSecret }}
            - { name: etcd-tls, mountPath: /etcd-tls, readOnly: true }
            {{- end }}
      volumes:
        - name: keys
          secret: { secretName: {{ quote .Values.credentials.serverSecret }}, defaultMode: 0440 }
        - { name: scratch, emptyDir: {} }
        {{- with $etcdSecret }}
        - name: etcd-tls
          secret: { secretName: {{ quote . }}, defaultMode: 0440 }
        {{- end }}
