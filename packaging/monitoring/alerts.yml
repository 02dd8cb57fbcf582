# SPDX-License-Identifier: GPL-2.0
#
# Prometheus alert rules for the metrics of "o2ibctl stats --prometheus".
groups:
  - name: ko2iblnd
    rules:
      - alert: Ko2iblndNotLoaded
        expr: ko2iblnd_up == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has no ko2iblnd loaded, or has Lustre's own"

      # node_exporter goes on serving a file that nobody rewrites.
      - alert: Ko2iblndMetricsStale
        expr: time() - node_textfile_mtime_seconds{file=~"(.*/)?ko2iblnd.prom"} > 300
        labels: {severity: warning}
        annotations:
          summary: "The metrics of {{ $labels.instance }} are old"
          description: "Run: systemctl status o2ibctl-metrics.service"

      - alert: Ko2iblndInterfaceDown
        expr: ko2iblnd_link_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.ni }} is down"
          description: "On {{ $labels.instance }}, run: o2ibctl doctor"

      # The default timeout closes such a connection after 50 seconds.
      - alert: Ko2iblndPeerHung
        expr: max_over_time(ko2iblnd_peer_oldest_message_seconds[5m]) > 15
        labels: {severity: critical}
        annotations:
          summary: "A message from {{ $labels.ni }} has waited long for {{ $labels.peer }}"
          description: "On {{ $labels.instance }}, run: o2ibctl doctor {{ $labels.peer }}"

      - alert: Ko2iblndConnectionsBreaking
        expr: >-
          increase(ko2iblnd_events_total{event="close",
          reason=~"timeout|completion|protocol|queue_error"}[15m]) > 3
        labels: {severity: warning}
        annotations:
          summary: "Connections of {{ $labels.ni }} keep closing: {{ $labels.reason }}"
          description: "On {{ $labels.instance }}, run: o2ibctl survey"

      - alert: Ko2iblndMessagesFailing
        expr: rate(ko2iblnd_failed_messages_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Messages of {{ $labels.ni }} keep failing"
          description: "On {{ $labels.instance }}, run: o2ibctl survey"

      - alert: Ko2iblndCreditsShort
        expr: rate(ko2iblnd_stalled_seconds_total[5m]) / (ko2iblnd_connections > 0) > 0.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Connections of {{ $labels.ni }} wait for credits most of the time"
          description: "On {{ $labels.instance }}, run: o2ibctl top --sort stalls"

      - alert: Ko2iblndPortErrors
        expr: rate(ko2iblnd_port_errors_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.counter }} keeps rising on the port of {{ $labels.ni }}"
          description: "Check the cable and the switch port."

      - alert: Ko2iblndPacketsLost
        expr: rate(ko2iblnd_port_sequence_errors_total[5m]) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "RDMA packets of {{ $labels.ni }} are lost and retransmitted"
          description: "On {{ $labels.instance }}, run: o2ibctl survey. On RoCE, check flow control."

      - alert: Ko2iblndAdapterFault
        expr: increase(ko2iblnd_events_total{event="adapter", reason!="late_flush"}[15m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "The adapter of {{ $labels.ni }} has failed: {{ $labels.reason }}"
          description: "Read the kernel log of {{ $labels.instance }}."

      - alert: Ko2iblndLimitReached
        expr: >-
          increase(ko2iblnd_events_total{event="limit"}[15m]) > 0
          or increase(ko2iblnd_pool_failed_growths_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.ni }} has met one of its max_ parameters, or has no memory"
          description: "Read the kernel log of {{ $labels.instance }}."
