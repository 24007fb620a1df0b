{{/*
Expands two shorthands into PromQL.

added(COUNTER{LABELS}[WINDOW]) is increase(), except that it also counts a series' first sample. A
series for a tool, a reason or a workload is born at 1, so increase() would miss a lone denial. The
earlier value is looked for over some minutes, so that a failed scrape does not make it all new.

decisions{LABELS}[WINDOW] is what was added in the namespaces that match $namespace. It goes by the
store, which also hears from pods that were never scraped, and by the sidecars where the store has
nothing for a namespace.
*/}}
{{- define "callward.promql" -}}
{{- $stored := `added(callward_recorded_decisions_total{pod_namespace=~"$$namespace", ${1}}[${2}])` }}
{{- $scraped := `added(callward_decisions_total{namespace=~"$$namespace", ${1}}[${2}])` }}
{{- $decisions := printf `(label_replace(%s, "namespace", "$$1", "pod_namespace", "(.*)") or on (namespace) %s)` $stored $scraped }}
{{- $added := `(last_over_time(${1}[${2}]) - last_over_time(${1}[15m] offset ${2}) >= 0 or last_over_time(${1}[${2}]))` }}
{{- $query := regexReplaceAll `\bdecisions\{([^}]*)\}\[([^\]]+)\]` . $decisions }}
{{- regexReplaceAll `\badded\(([^\[]+)\[([^\]]+)\]\)` $query $added }}
{{- end }}

{{/* Takes the root, a name, and more labels. */}}
{{- define "callward.monitoringMetadata" -}}
{{- $metadata := include "callward.namespacedMetadata" (first .) | fromYaml }}
{{- mergeOverwrite $metadata (dict "name" (index . 1) "labels" (last . | default dict)) | toJson }}
{{- end }}

{{/* Lays out monitoring/dashboard.yaml on Grafana's grid, which is 24 wide. */}}
{{- define "callward.dashboard" -}}
{{- $source := .Files.Get "monitoring/dashboard.yaml" | fromYaml }}
{{- $panels := list }}
{{- $y := 0 }}
{{- range $source.rows }}
  {{- $place := dict "x" 0 "y" $y "w" 24 "h" 1 }}
  {{- $panels = append $panels (dict "id" (add1 (len $panels)) "type" "row" "title" .title "collapsed" false "panels" list "gridPos" $place) }}
  {{- $y = add1 $y }}
  {{- $height := .height | default 8 | int }}
  {{- range $line := chunk (int .across) .panels }}
    {{- $width := div 24 (len $line) }}
    {{- range $column, $wanted := $line }}
      {{- $style := get $source.styles .style }}
      {{- $panel := merge (pick . "title" "description") (deepCopy $style.panel) }}
      {{- $_ := set $panel.fieldConfig "defaults" (merge (pick . "unit") $panel.fieldConfig.defaults) }}
      {{- $targets := list }}
      {{- range $legend, $query := .queries }}
        {{- $target := dict "refId" (substr (len $targets) (len $targets | add1 | int) "ABCDEF") "legendFormat" $legend "expr" (include "callward.promql" $query) }}
        {{- $targets = append $targets (merge $target $style.target) }}
      {{- end }}
      {{- $place := dict "x" (mul $column $width) "y" $y "w" $width "h" $height }}
      {{- $panels = append $panels (merge $panel (dict "id" (add1 (len $panels)) "gridPos" $place "targets" $targets "datasource" $source.datasource)) }}
    {{- end }}
    {{- $y = add $y $height }}
  {{- end }}
{{- end }}
{{- set $source.dashboard "panels" $panels | toJson }}
{{- end }}
