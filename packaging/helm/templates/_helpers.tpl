{{/* The name of every object. Kubernetes adds 11 characters to it in a label of at most 63. */}}
{{- define "stave.name" -}}
{{- $name := ternary .Release.Name (printf "%s-stave" .Release.Name) (contains "stave" .Release.Name) -}}
{{- if not (regexMatch "^[a-z][a-z0-9-]{0,51}$" $name) -}}
{{- fail (printf "%s cannot name a service and its pods: choose a release name of up to 46 letters, digits and dashes that starts with a letter" $name) -}}
{{- end -}}
{{- $name -}}
{{- end -}}

{{/* The name that resolves to every pod. A pod's own name goes before it. */}}
{{- define "stave.domain" -}}
{{ include "stave.name" . }}.{{ .Release.Namespace }}.svc.{{ .Values.clusterDomain }}
{{- end -}}

{{- define "stave.selector" -}}
app.kubernetes.io/name: stave
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "stave.metadata" -}}
name: {{ include "stave.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "stave.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}
