{{- if .Values.autoscaling.enabled }}
{{- $name := include "winnow.name" . }}
{{- $scaling := .Values.autoscaling }}
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  {{- include "winnow.metadata" (list . "") | nindent 2 }}
spec:
  scaleTargetRef: { name: {{ $name }} }
  minReplicaCount: {{ $scaling.minReplicas }}
  maxReplicaCount: {{ $scaling.maxReplicas }}
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        scaleDown: { stabilizationWindowSeconds: {{ $scaling.scaleDownSeconds }} }
  # Each sum is divided by its threshold to give a number of replicas, and the larger wins.
  triggers:
    {{- range $metric, $target := dict "kv_cache_usage_perc" $scaling.cacheUsage "num_requests_waiting" $scaling.waiting }}
    - type: prometheus
      metricType: AverageValue
      metadata:
        serverAddress: {{ quote $scaling.prometheusAddress }}
        query: sum(avg_over_time({{ $.Values.server.metricsPrefix }}{{ $metric }}{namespace="{{ $.Release.Namespace }}",service="{{ $name }}"}[1m]))
        threshold: {{ toJson $target | quote }}
        ignoreNullValues: "false" # missing metrics are a fault, not an idle service
    {{- end }}
{{- end }}
