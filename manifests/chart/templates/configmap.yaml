apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-config
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "octavia.labels" . | nindent 4 }}
data:
  config.yaml: |
    {{- include "octavia.config" . | nindent 4 }}
  {{- with .Values.caBundle }}
  ca.crt: {{ quote . }}
  {{- end }}
