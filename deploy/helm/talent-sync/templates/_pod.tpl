{{/* The start of every object's name. A CronJob's whole name may have 52 characters. */}}
{{- define "talent-sync.name" -}}
{{ ternary .Release.Name (printf "%s-talent-sync" .Release.Name) (contains "talent-sync" .Release.Name) | trunc 42 | trimSuffix "-" }}
{{- end }}

{{/* The labels that select a component's pods. It takes a list: the chart's context, and the component's name. */}}
{{- define "talent-sync.selector" -}}
app.kubernetes.io/name: talent-sync
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* An object's name and labels, from the same list. It ends among the labels, so that the caller can add more. */}}
{{- define "talent-sync.metadata" -}}
{{- $top := first . -}}
name: {{ include "talent-sync.name" $top }}-{{ index . 1 }}
namespace: {{ $top.Release.Namespace | quote }}
labels:
  {{- include "talent-sync.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ $top.Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ $top.Release.Service }}
{{- end }}

{{/*
The pod of every role and job. It takes a list: the chart's context, the component's name, its values and
its command. It ends inside the container, so that a role can add its probes.
*/}}
{{- define "talent-sync.pod" -}}
{{- $name := index . 1 }}{{ $own := index . 2 }}{{ $command := index . 3 }}{{ $top := first . -}}
metadata:
  labels:
    {{- include "talent-sync.selector" (list $top $name) | fromYaml | merge (deepCopy $top.Values.podLabels) | toYaml | nindent 4 }}
  annotations: {{ toJson $top.Values.podAnnotations }}
spec:
  {{- $defaults := dict "automountServiceAccountToken" false "terminationGracePeriodSeconds" 20 }}
  {{- if hasKey $top.Values.roles $name }}
  {{- $peers := dict "matchLabels" (include "talent-sync.selector" (list $top $name) | fromYaml) }}
  {{- $spread := dict "maxSkew" 1 "topologyKey" "kubernetes.io/hostname" "whenUnsatisfiable" "ScheduleAnyway" "labelSelector" $peers }}
  {{- $_ := set $defaults "topologySpreadConstraints" (list $spread) }}
  {{- else }}
  restartPolicy: Never
  {{- end }}
  {{- mergeOverwrite $defaults $top.Values.podSpec | toYaml | nindent 2 }}
  enableServiceLinks: false  # A Service named talent-sync-… would make variables with our prefix.
  {{- with $top.Values.image.pullSecrets }}
  imagePullSecrets: [{{ range . }}{name: {{ quote . }}}, {{ end }}]
  {{- end }}
  volumes:
    - {name: tmp, emptyDir: {}}
    - name: secrets
      {{- if $own.existingSecret }}
      projected:  # Where both have a key, the later one counts.
        defaultMode: 288  # 0440
        sources: [{secret: {name: {{ quote $top.Values.existingSecret }}}}, {secret: {name: {{ quote $own.existingSecret }}}}]
      {{- else }}
      secret: {secretName: {{ quote $top.Values.existingSecret }}, defaultMode: 288}
      {{- end }}
  containers:
    - name: {{ $name }}
      image: "{{ $top.Values.image.repository }}:{{ include "talent-sync.text" ($top.Values.image.tag | default $top.Chart.AppVersion) }}"
      imagePullPolicy: {{ $top.Values.image.pullPolicy }}
      command: [talent-sync]
      args: {{ concat $command ($own.args | default list) | toStrings | toJson }}
      env:
        - {name: TALENT_SYNC_SECRETS_DIR, value: /etc/talent-sync}
        {{- $settings := deepCopy $top.Values.settings }}
        {{- range $key, $value := $own.settings }}{{ $_ := set $settings $key $value }}{{ end }}
        {{- range $key, $value := $settings }}
        {{- if hasPrefix "TALENT_SYNC_" $key }}{{ fail (printf "Write the setting %s without its prefix." $key) }}{{ end }}
        {{- $text := include "talent-sync.text" $value }}
        {{- $hasLogin := and (hasSuffix "_OPTIONS" $key) (regexMatch `(password|secret|user\.info|token|key\.pem)"\s*:` $text) }}
        {{- if or $hasLogin (regexMatch "(DATABASE_URL|REDIS_URL|_PASSWORD|_SECRET|_TOKEN)$" $key) }}
        {{- fail (printf "%s is a secret: put it in existingSecret, as TALENT_SYNC_%s." $key $key) }}
        {{- end }}
        - {name: TALENT_SYNC_{{ $key }}, value: {{ toJson $text }}}
        {{- end }}
        {{- range $top.Values.env }}
        - {{ toJson . }}
        {{- end }}
      volumeMounts:
        - {name: tmp, mountPath: /tmp}
        - {name: secrets, mountPath: /etc/talent-sync, readOnly: true}
      resources: {{ toJson ($own.resources | default dict) }}
      securityContext:
        readOnlyRootFilesystem: true
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
{{- end }}

{{/* A string as it is, null as nothing, and any other value as JSON. Helm would print 1000000 as 1e+06. */}}
{{- define "talent-sync.text" -}}
{{ if kindIs "string" . }}{{ . }}{{ else if not (kindIs "invalid" .) }}{{ toJson . }}{{ end }}
{{- end }}
