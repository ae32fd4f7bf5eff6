{{- define "octavia.backendName" -}}
{{ .Release.Name | trimSuffix "-ingress-controller" | trunc 47 }}-default-backend
{{- end }}

{{- define "octavia.secretName" -}}
{{ .Values.credentials.existingSecret | default (printf "%s-credentials" .Release.Name) }}
{{- end }}

{{- define "octavia.labels" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* Takes the root and a component's name. */}}
{{- define "octavia.selector" -}}
{{ include "octavia.labels" (first .) }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "octavia.image" -}}
{{- with .Values.image -}}
{{ with .registry }}{{ trimSuffix "/" . }}/{{ end }}{{ .repository }}
{{- if .digest }}@{{ .digest }}{{ else }}:{{ .tag | default $.Chart.AppVersion }}{{ end }}
{{- end }}
{{- end }}

{{/* The configuration file: the user's, plus what follows from the chart's other values. */}}
{{- define "octavia.config" -}}
{{- range list "password" "trustee-password" "application-credential-secret" "token" }}
{{- if hasKey $.Values.config.openstack . }}
{{- fail (printf "config.openstack.%s would be stored in a ConfigMap: move it to credentials.values" .) }}
{{- end }}
{{- end }}
{{- $openstack := dict "credentials-file" "/etc/octavia-ingress/credentials/credentials.yaml" }}
{{- if .Values.caBundle }}
{{- $_ := set $openstack "ca-file" "/etc/octavia-ingress/config/ca.crt" }}
{{- end }}
{{- $ingress := dict }}
{{- if .Values.defaultBackend.enabled }}
{{- $service := printf "%s/%s:80" .Release.Namespace (include "octavia.backendName" .) }}
{{- $_ := set $ingress "default-backend-service" $service }}
{{- end }}
{{- mergeOverwrite (dict "openstack" $openstack "ingress" $ingress) (deepCopy .Values.config) | toYaml }}
{{- end }}

{{/* What both kinds of pod share. Takes the root, a component's name and its values. */}}
{{- define "octavia.pod" -}}
{{- $root := index . 0 }}
{{- $component := index . 1 }}
{{- $values := index . 2 -}}
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  {{- if semverCompare ">=1.19-0" $root.Capabilities.KubeVersion.Version }}
  seccompProfile:
    type: RuntimeDefault
  {{- end }}
enableServiceLinks: false
{{- with $root.Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- range $key := list "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
{{- with get $values $key }}
{{ dict $key . | toYaml }}
{{- end }}
{{- end }}
{{- if not $values.affinity }}
affinity:
  podAntiAffinity:
    preferredDuringSchedulingIgnoredDuringExecution:
      - weight: 100
        podAffinityTerm:
          topologyKey: kubernetes.io/hostname
          labelSelector:
            matchLabels:
              {{- include "octavia.selector" (list $root $component) | nindent 14 }}
{{- end }}
{{- end }}

{{/* What both containers share. */}}
{{- define "octavia.container" -}}
image: {{ include "octavia.image" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
livenessProbe:
  httpGet: {path: /healthz, port: http}
  timeoutSeconds: 5
{{- end }}
