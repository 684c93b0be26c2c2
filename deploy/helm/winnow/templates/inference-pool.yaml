{{- if .Values.inferencePool.enabled }}
{{- $name := include "winnow.name" . }}
apiVersion: inference.networking.k8s.io/v1
kind: InferencePool
metadata:
  {{- include "winnow.metadata" (list . "") | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "winnow.selector" . | nindent 6 }}
  # The picker reads prompts from OpenAI's requests alone, and scrapes the same port.
  targetPorts:
    - number: {{ .Values.server.httpPort }}
  endpointPickerRef:
    name: {{ $name }}-picker
    port: { number: 9002 }
    failureMode: FailOpen # any replica gives the same answer, only later
{{- with .Values.inferencePool.gateway }}
{{- if .name }}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  {{- include "winnow.metadata" (list $ "") | nindent 2 }}
spec:
  parentRefs:
    - name: {{ quote .name }}
      namespace: {{ .namespace | default $.Release.Namespace | quote }}
  rules:
    - matches:
        - path: { type: PathPrefix, value: /v1 }
      backendRefs:
        - { group: inference.networking.k8s.io, kind: InferencePool, name: {{ $name }} }
      timeouts: { request: 0s } # an answer may stream for minutes
{{- end }}
{{- end }}
{{- end }}
