# SPDX-License-Identifier: GPL-2.0
#
# For "promtool test rules". There is a value for each minute.
rule_files: [../../packaging/monitoring/alerts.yml]

tests:
  - name: each fault raises its alert
    input_series:
      - {series: 'ko2iblnd_up', values: '0x40'}
      - {series: 'node_textfile_mtime_seconds{file="/var/lib/ko2iblnd.prom"}', values: '0x40'}
      - {series: 'ko2iblnd_link_up', values: '0x40'}
      - {series: 'ko2iblnd_peer_oldest_message_seconds', values: '0x27 40 0x12'}
      - {series: 'ko2iblnd_events_total{event="close",reason="timeout"}', values: '0+1x40'}
      - {series: 'ko2iblnd_events_total{event="close",reason="peer_closed"}', values: '0x40'}
      - {series: 'ko2iblnd_events_total{event="adapter",reason="fatal"}', values: '0x25 1x15'}
      - {series: 'ko2iblnd_events_total{event="limit",reason="reached"}', values: '0x25 1x15'}
      - {series: 'ko2iblnd_failed_messages_total', values: '0+1x40'}
      - {series: 'ko2iblnd_connections', values: '10x40'}
      - {series: 'ko2iblnd_stalled_seconds_total', values: '0+400x40'}
      - {series: 'ko2iblnd_port_errors_total', values: '0+1x40'}
      - {series: 'ko2iblnd_port_sequence_errors_total', values: '0+600x40'}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="Ko2iblndNotLoaded"}', value: 1}
          - {labels: '{alertname="Ko2iblndMetricsStale"}', value: 1}
          - {labels: '{alertname="Ko2iblndInterfaceDown"}', value: 1}
          - {labels: '{alertname="Ko2iblndPeerHung"}', value: 1}
          - {labels: '{alertname="Ko2iblndConnectionsBreaking"}', value: 1}
          - {labels: '{alertname="Ko2iblndMessagesFailing"}', value: 1}
          - {labels: '{alertname="Ko2iblndCreditsShort"}', value: 1}
          - {labels: '{alertname="Ko2iblndPortErrors"}', value: 1}
          - {labels: '{alertname="Ko2iblndPacketsLost"}', value: 1}
          - {labels: '{alertname="Ko2iblndAdapterFault"}', value: 1}
          - {labels: '{alertname="Ko2iblndLimitReached"}', value: 1}

  - name: a reboot, a single failure and old errors raise none
    input_series:
      - {series: 'ko2iblnd_up', values: '0x5 1x35'}
      - {series: 'node_textfile_mtime_seconds{file="/var/lib/ko2iblnd.prom"}', values: '0+60x40'}
      - {series: 'ko2iblnd_link_up', values: '1x29 0 1x10'}
      - {series: 'ko2iblnd_peer_oldest_message_seconds', values: '2x40'}
      - {series: 'ko2iblnd_events_total{event="close",reason="timeout"}', values: '0x25 1x15'}
      - {series: 'ko2iblnd_events_total{event="close",reason="peer_closed"}', values: '0+9x40'}
      - {series: 'ko2iblnd_events_total{event="adapter",reason="fatal"}', values: '1x40'}
      - {series: 'ko2iblnd_events_total{event="limit",reason="reached"}', values: '1x40'}
      - {series: 'ko2iblnd_failed_messages_total', values: '0x27 8x13'}
      - {series: 'ko2iblnd_connections', values: '10x40'}
      - {series: 'ko2iblnd_stalled_seconds_total', values: '0+100x40'}
      - {series: 'ko2iblnd_port_errors_total', values: '500x27 501x13'}
      - {series: 'ko2iblnd_port_sequence_errors_total', values: '0+6x40'}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples: []
