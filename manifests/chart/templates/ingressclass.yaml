{{- if .Values.ingressClass.create -}}
{{- $annotations := deepCopy .Values.ingressClass.annotations }}
{{- if .Values.ingressClass.default }}
{{- $_ := set $annotations "ingressclass.kubernetes.io/is-default-class" "true" }}
{{- end -}}
apiVersion: networking.k8s.io/{{ semverCompare ">=1.19-0" .Capabilities.KubeVersion.Version | ternary "v1" "v1beta1" }}
kind: IngressClass
metadata:
  name: {{ .Values.config.ingress.class | quote }}
  labels:
    {{- include "octavia.labels" . | nindent 4 }}
  {{- with $annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  controller: {{ index .Values.config.ingress "controller-name" | default "octavia.ingress.kubernetes.io/controller" | quote }}
{{- end }}
