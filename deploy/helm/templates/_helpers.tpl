{{/* Each of these takes (list $ COMPONENT), where COMPONENT is a key of values.yaml. */}}

{{- define "evgraft.name" -}}
{{ (first .).Release.Name | trunc 38 | trimSuffix "-" }}-{{ last . }}
{{- end }}

{{/* The domain under which the component's pods have names. */}}
{{- define "evgraft.domain" -}}
{{ include "evgraft.name" . }}.{{ (first .).Release.Namespace }}.svc
{{- end }}

{{- define "evgraft.labels" -}}
app.kubernetes.io/name: evgraft
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "evgraft.metadata" -}}
name: {{ include "evgraft.name" . }}
labels: {{- include "evgraft.labels" . | nindent 2 }}
{{- end }}

{{- define "evgraft.pod" -}}
{{- $values := get (first .).Values (last .) -}}
# A service named evgraft would add EVGRAFT_* variables, which are not settings.
enableServiceLinks: false
automountServiceAccountToken: false
imagePullSecrets: {{ toJson (first .).Values.image.pullSecrets }}
nodeSelector: {{ toJson $values.nodeSelector }}
tolerations: {{ toJson $values.tolerations }}
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  fsGroup: 65532
  seccompProfile: { type: RuntimeDefault }
topologySpreadConstraints:
  - maxSkew: 1
    topologyKey: kubernetes.io/hostname
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels: {{- include "evgraft.labels" . | nindent 8 }}
{{- end }}

{{- define "evgraft.container" -}}
{{- $root := first . -}}
name: {{ last . }}
image: {{ printf "%s:%s" (required "set image.repository" $root.Values.image.repository) (toString (default $root.Chart.AppVersion $root.Values.image.tag)) | quote }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: { drop: [ALL] }
{{- end }}

{{- define "evgraft.env" -}}
- name: POD
  valueFrom: { fieldRef: { fieldPath: metadata.name } }
{{- range $key, $value := (get (first .).Values (last .)).settings }}
- name: EVGRAFT_{{ upper $key }}
  {{- /* JSON, since a template would write a large number as 1e+06. */}}
  value: {{ ternary $value (toJson $value) (kindIs "string" $value) | quote }}
{{- end }}
{{- end }}

{{/* Names each pod of a stateful set, ready or not, and lets only one of them be evicted at a time. */}}
{{- define "evgraft.members" -}}
apiVersion: v1
kind: Service
metadata: {{- include "evgraft.metadata" . | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "evgraft.labels" . | nindent 4 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "evgraft.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "evgraft.labels" . | nindent 6 }}
{{- end }}
