#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The metrics, the alert rules and the dashboard. Node 1 runs Prometheus, and scrapes itself.
#
# lab-options: --memory 1536M

# shellcheck source=selftests/lib.sh
source "$(dirname "$0")/lib.sh"
# shellcheck source=selftests/lib/standalone.sh
source "$SELFTESTS/lib/standalone.sh"

readonly SERVER=127.0.0.1:9090 METRICS=/tmp/textfiles/ko2iblnd.prom

# Runs the commands of the timer's service, as systemd would expand them.
write_metrics()
{
	METRICS_FILE=$METRICS METRICS_OPTIONS=${1-} sh -ec \
		"$(sed -En 's/\$\$/$/g; s/^ExecStart(Pre)?=//p' packaging/systemd/o2ibctl-metrics.service)"
}

metric_names()
{
	grep -oP '^# TYPE \K\w+' $METRICS | sort
}

the_service()
{
	((NODE == 1)) || return 0
	o2ibctl ping "$PEER"
	write_metrics --no-peers
	assert_no_match "$(<$METRICS)" 'peer="'
	write_metrics
	assert_eq "$(stat -c %a $METRICS)" 644 "the mode, for node_exporter's user"
	assert_match "$(<$METRICS)" \
		"port_events_total.ni=\"$SELF\",device=\"rdma0\",port=\"1\",counter=\"sent_pkts\". [1-9]"
	assert_eq "$(grep -oP '^\| `\Kko2iblnd_\w+' Documentation/monitoring.md | sort)" \
		"$(metric_names)" "the manual's list of metrics"
	assert_eq "$(grep -oP 'ko2iblnd_\w+' packaging/monitoring/alerts.yml | sort -u |
		comm -23 - <(metric_names))" '' "the rules' metrics that don't exist"
}

the_rules()
{
	on_node 1 promtool test rules selftests/monitoring/alerts-test.yml
}

has_scraped()
{
	[[ -e /tmp/scrapes ]] && (($(wc -l </tmp/scrapes) >= $1))
}

the_dashboard()
{
	((NODE == 1)) || return 0
	cat >/tmp/exporter <<-'END'
		sed -n '/^\r$/q'
		printf 'HTTP/1.0 200 OK\r\nContent-Type: text/plain; version=0.0.4\r\n\r\n'
		o2ibctl stats --prometheus
		echo >>/tmp/scrapes
	END
	cat >/tmp/prometheus.yml <<-END
		scrape_configs: [{job_name: node, scrape_interval: 3s,
		  static_configs: [{targets: ["127.0.0.1:9100"]}]}]
	END
	socat TCP-LISTEN:9100,bind=127.0.0.1,fork,reuseaddr 'EXEC:sh /tmp/exporter' &
	defer kill $!
	prometheus --config.file=/tmp/prometheus.yml --storage.tsdb.path=/tmp/tsdb \
		--web.listen-address=$SERVER --log.level=error &
	defer kill -KILL $!

	wait_for 180 has_scraped 2
	bench --size 64K --count 50
	assert_fails . o2ibctl ping 192.0.2.9
	wait_for 60 python3 selftests/monitoring/queries.py packaging/monitoring/dashboard.json \
		"http://$SERVER"
}

test_case "the service writes the metrics that the manual lists" with_nodes the_service
test_case "promtool passes the alert rules" the_rules
test_case "every query of the dashboard finds data" with_nodes the_dashboard
run_cases
