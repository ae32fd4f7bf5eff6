{{- $values := .Values.controller }}
{{- $selector := include "octavia.selector" (list . "controller") -}}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- $selector | nindent 4 }}
spec:
  replicas: {{ $values.replicas }}
  serviceName: {{ .Release.Name }}
  # With OrderedReady, a pod that a bad config stopped would block the rollout of the fix.
  podManagementPolicy: Parallel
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
      annotations:
        kubectl.kubernetes.io/default-container: controller
        checksum/config: {{ print (include "octavia.config" .) .Values.caBundle | sha256sum }}
        {{- with $values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: {{ .Release.Name }}
      {{- if $values.hostNetwork }}
      hostNetwork: true
      {{- end }}
      containers:
        - name: controller
          {{- include "octavia.container" . | nindent 10 }}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
          args:
            - --log-format={{ $values.logFormat }}
            - --debug={{ $values.debug }}
          env:
            # Not a flag, so that commands run with `kubectl exec` find the file too.
            - name: OCTAVIA_INGRESS_CONFIG
              value: /etc/octavia-ingress/config/config.yaml
            {{- with $values.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - name: http
              containerPort: {{ splitList ":" .Values.config.http.listen | last }}
              protocol: TCP  # server-side apply on Kubernetes 1.18 does not default it
          resources:
            {{- toYaml $values.resources | nindent 12 }}
          # Whole folders, because a subPath mount never sees a change.
          volumeMounts:
            - {name: config, mountPath: /etc/octavia-ingress/config, readOnly: true}
            - {name: credentials, mountPath: /etc/octavia-ingress/credentials, readOnly: true}
            {{- with $values.volumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: config
          configMap:
            name: {{ .Release.Name }}-config
        - name: credentials
          secret:
            secretName: {{ include "octavia.secretName" . }}
            defaultMode: 288  # 0440
        {{- with $values.volumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- include "octavia.pod" (list . "controller" $values) | nindent 6 }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- $selector | nindent 4 }}
spec:
  clusterIP: None
  selector:
    {{- $selector | nindent 4 }}
  ports:
    - {name: http, port: 10254, targetPort: http, protocol: TCP}
