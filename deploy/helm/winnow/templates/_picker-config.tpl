{{- define "winnow.pickerConfig" -}}
{{- $prefix := .Values.server.metricsPrefix -}}
apiVersion: llm-d.ai/v1alpha1
kind: EndpointPickerConfig
plugins:
  - type: metrics-data-source
    {{- if .Values.tls.existingSecret }}
    parameters: { scheme: https, insecureSkipVerify: true } # it calls pods by address
    {{- end }}
  - type: core-metrics-extractor
    parameters:
      engineConfigs:
        - name: winnow
          queuedRequestsSpec: {{ $prefix }}num_requests_waiting
          runningRequestsSpec: {{ $prefix }}num_requests_running
          kvUsageSpec: {{ $prefix }}kv_cache_usage_perc
  # A pool of compressed prompts remembers more tokens than its size says, so nothing is inferred.
  - type: approx-prefix-cache-producer
    parameters:
      autoTune: false
      blockSizeTokens: 64
      lruCapacityPerServer: {{ div .Values.inferencePool.picker.rememberedTokens 64 }}
  - type: prefix-cache-scorer
  - type: kv-cache-utilization-scorer
  - type: load-aware-scorer
    parameters:
      threshold: 16
  - type: max-score-picker
schedulingProfiles:
  # A whole prefix is worth 3, an empty pool 2, and each waiting request costs 0.25. So a prompt
  # stays with its replica however full that is, until a queue builds there.
  - name: default
    plugins:
      - { pluginRef: prefix-cache-scorer, weight: 3 }
      - { pluginRef: kv-cache-utilization-scorer, weight: 2 }
      - { pluginRef: load-aware-scorer, weight: 8 }
      - { pluginRef: max-score-picker }
{{- end }}
