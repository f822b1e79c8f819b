{{/* The server.properties of every pod. It does not depend on `replicas`, so scaling restarts no pod. */}}
{{- define "stave.settings" -}}
{{- if gt (int .Values.voters) (int .Values.replicas) -}}
{{- fail "a cluster forms only once all its voters run: raise replicas, or lower voters" -}}
{{- end -}}
{{- $domain := include "stave.domain" . -}}
{{- $voters := list -}}
{{- range until (int .Values.voters) -}}
{{- $voters = append $voters (printf "%d@%s-%d.%s:9093" . (include "stave.name" $) . $domain) -}}
{{- end -}}
{{- $settings := dict
  "config.providers" "env,dir"
  "config.providers.env.class" "org.apache.kafka.common.config.provider.EnvVarConfigProvider"
  "config.providers.dir.class" "org.apache.kafka.common.config.provider.DirectoryConfigProvider"
  "node.id" "${env:POD_INDEX}"
  "controller.quorum.voters" (join "," $voters)
  "listeners" "CLIENT://:9092,CONTROLLER://:9093"
  "advertised.listeners" (printf "CLIENT://${env:POD_NAME}.%s:9092" $domain)
  "listener.security.protocol.map" "CLIENT:PLAINTEXT,CONTROLLER:PLAINTEXT"
  "log.dirs" "/var/lib/stave/data"
  "metrics.listener" ":9404"
-}}
{{- range $name, $value := .Values.settings -}}
{{- /* Helm reads every number as a float, and would print a large one with an exponent. */ -}}
{{- if and (kindIs "float64" $value) (eq (floor $value) (float64 $value)) -}}
{{- if ge (float64 $value) 1e15 -}}
{{- fail (printf "settings.%s is too large to be read exactly: put it in quotes" $name) -}}
{{- end -}}
{{- $value = int64 $value -}}
{{- end -}}
{{- $_ := set $settings $name (toString $value) -}}
{{- end -}}
{{- range $name, $value := $settings }}
{{ $name }}={{ $value | replace "\\" "\\\\" | replace "\n" "\\n" }}
{{- end -}}
{{- end -}}
