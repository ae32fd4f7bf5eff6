{{- if eq (empty .Values.credentials.values) (empty .Values.credentials.existingSecret) }}
{{- fail "set exactly one of credentials.values and credentials.existingSecret" }}
{{- end }}
{{- with .Values.credentials.values -}}
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "octavia.secretName" $ }}
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "octavia.labels" $ | nindent 4 }}
stringData:
  credentials.yaml: |
    {{- toYaml . | nindent 4 }}
{{- end }}
