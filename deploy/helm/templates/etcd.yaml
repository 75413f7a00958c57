{{- if empty .Values.etcd.endpoints }}
{{- $self := list $ "etcd" }}
{{- $name := include "evgraft.name" $self }}
{{- $domain := include "evgraft.domain" $self }}
{{- $members := list }}
{{- range until (int .Values.etcd.replicas) }}
{{- $members = append $members (printf "%s-%d=https://%s-%d.%s:2380" $name . $name . $domain) }}
{{- end }}
{{- include "evgraft.members" $self }}
---
# Only holders of this certificate can reach etcd. It is made at the first install, and kept by upgrades.
apiVersion: v1
kind: Secret
metadata: {{- include "evgraft.metadata" $self | nindent 2 }}
type: kubernetes.io/tls
data:
  {{- with lookup "v1" "Secret" .Release.Namespace $name }}
  {{- toYaml .data | nindent 2 }}
  {{- else }}
  {{- $authority := genCA (print $name "-ca") 3650 }}
  {{- $certificate := genSignedCert $name (list "127.0.0.1") (list (print "*." $domain)) 3650 $authority }}
  ca.crt: {{ b64enc $authority.Cert }}
  tls.crt: {{ b64enc $certificate.Cert }}
  tls.key: {{ b64enc $certificate.Key }}
  {{- end }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "evgraft.metadata" $self | nindent 2 }}
spec:
  serviceName: {{ $name }}
  replicas: {{ .Values.etcd.replicas }}
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "evgraft.labels" $self | nindent 6 }}
  template:
    metadata:
      labels: {{- include "evgraft.labels" $self | nindent 8 }}
    spec:
      {{- include "evgraft.pod" $self | nindent 6 }}
      containers:
        - {{- include "evgraft.container" $self | nindent 10 }}
          command: [etcd]
          args:
            - --name=$(POD)
            - --data-dir=/data/etcd
            - --initial-cluster={{ join "," $members }}
            - --initial-advertise-peer-urls=https://$(POD).{{ $domain }}:2380
            - --advertise-client-urls=https://$(POD).{{ $domain }}:2379
            - --listen-peer-urls=https://0.0.0.0:2380
            - --listen-client-urls=https://0.0.0.0:2379
            - --listen-metrics-urls=http://0.0.0.0:2381
            {{- range list "" "peer-" }}
            - --{{ . }}client-cert-auth
            - --{{ . }}trusted-ca-file=/etcd-tls/ca.crt
            - --{{ . }}cert-file=/etcd-tls/tls.crt
            - --{{ . }}key-file=/etcd-tls/tls.key
            {{- end }}
            # The certificate is still checked, but not against a reverse lookup of the pod's changing address.
            - --experimental-peer-skip-client-san-verification
          env: {{- include "evgraft.env" $self | nindent 12 }}
          # /health needs a quorum, and restarting a member would not bring one back.
          readinessProbe:
            httpGet: { path: /health, port: 2381 }
            timeoutSeconds: 5
          resources: {{ toJson .Values.etcd.resources }}
          volumeMounts:
            - { name: data, mountPath: /data }
            - { name: etcd-tls, mountPath: /etcd-tls, readOnly: true }
      volumes:
        - name: etcd-tls
          secret: { secretName: {{ $name }}, defaultMode: 0440 }
  volumeClaimTemplates:
    - metadata: { name: data }
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.etcd.storageClassName }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: { storage: {{ .Values.etcd.storage }} }
{{- end }}
