{{- $values := .Values.defaultBackend }}
{{- $selector := include "octavia.selector" (list . "default-backend") }}
{{- if $values.enabled -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "octavia.backendName" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- $selector | nindent 4 }}
spec:
  replicas: {{ $values.replicas }}
  selector:
    matchLabels:
      {{- $selector | nindent 6 }}
  template:
    metadata:
      labels:
        {{- $selector | nindent 8 }}
        {{- with $values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- with $values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      # Anyone's requests reach this pod, so it holds no credentials.
      automountServiceAccountToken: false
      containers:
        - name: default-backend
          {{- include "octavia.container" . | nindent 10 }}
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 5
          args: [default-backend]
          ports:
            - name: http
              containerPort: 8080
              protocol: TCP  # server-side apply on Kubernetes 1.18 does not default it
          resources:
            {{- toYaml $values.resources | nindent 12 }}
      {{- include "octavia.pod" (list . "default-backend" $values) | nindent 6 }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "octavia.backendName" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- $selector | nindent 4 }}
spec:
  type: NodePort
  selector:
    {{- $selector | nindent 4 }}
  ports:
    - {name: http, port: 80, targetPort: http, protocol: TCP}
{{- end }}
