/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The module parameters: PARAM(name, type, default, mode, description).
 *
 * This is their only declaration. C includes it for their storage and for
 * sysfs, Makefile.bindgen makes the Rust accessors of it, and o2ibctl compiles
 * it in. The last two read the first line of each entry, up to the mode.
 */

PARAM(service, int, 987, 0444, "service port, which must match the peers'");
PARAM(cksum, int, 0, 0644, "send message checksums if not 0");
PARAM(timeout, int, DEFAULT_TIMEOUT, 0644, "seconds that a message may take; 0 takes LNet's value");
PARAM(nscheds, int, 0, 0444, "CPUs of a partition that poll for an interface; 0 takes all");
PARAM(conns_per_peer, uint, 1, 0444, "connections opened to each peer");
PARAM(ntx, int, 512, 0444, "send descriptors per interface, to start with");
PARAM(credits, int, 256, 0444, "sends that LNet has in flight per interface");
PARAM(peer_credits, int, 8, 0444, "sends in flight per peer, and the depth of a connection");
PARAM(peer_credits_hiw, int, 0, 0444, "owed credits at which they are returned in a NOOP");
PARAM(peer_buffer_credits, int, 0, 0444, "router buffers that LNet gives each peer");
PARAM(peer_timeout, int, 180, 0444, "seconds of silence before LNet takes a peer for dead");
PARAM(ipif_name, charp, "ib0", 0444, "network interface to use if none is named");
PARAM(retry_count, int, 5, 0644, "retransmissions when a packet is not acknowledged");
PARAM(rnr_retry_count, int, 6, 0644, "retransmissions when the receiver has no buffer");
PARAM(keepalive, int, 100, 0644, "idle seconds before a NOOP is sent; 0 or less sends none");
PARAM(ib_mtu, int, 0, 0444, "path MTU: 256, 512, 1024, 2048 or 4096; 0 takes the route's");
PARAM(concurrent_sends, int, 0, 0444, "uncompleted sends per connection; 0 takes peer_credits");
PARAM(use_fastreg_gaps, int, 0, 0444, "register buffers with gaps, if the device can");
PARAM(map_on_demand, int, 1, 0444, "accepted for compatibility");
PARAM(fmr_pool_size, int, 512, 0444, "memory regions per interface, to start with");
PARAM(fmr_flush_trigger, int, 384, 0444, "accepted for compatibility");
PARAM(fmr_cache, int, 1, 0444, "accepted for compatibility");
PARAM(dev_failover, int, 0, 0444, "follow the address to another device: 1 on, 2 at every check");
PARAM(require_privileged_port, int, 0, 0644, "refuse connections from ports above 1023");
PARAM(use_privileged_port, int, 1, 0644, "connect from a port below 1024");
PARAM(wrq_sge, uint, 2, 0444, "accepted for compatibility");
PARAM(tos, tos, -1, 0444, "type of service, 0 to 255; -1 leaves it alone");

/* The C driver has none of these. */
PARAM(net_number, uint, 0, 0444, "net number of the standalone node");
PARAM(queue_depth, uint, 0, 0644, "depth of new connections; 0 takes peer_credits");
PARAM(use_srq, int, 1, 0444, "share receive queues on InfiniBand and RoCE");
PARAM(use_inline, int, 1, 0444, "send small messages inline, where that is known to work");
PARAM(use_remote_invalidate, int, 1, 0444, "let a DONE invalidate its key");
PARAM(max_send_sge, uint, 0, 0444, "most gather entries of a work request; 0 picks a number");
PARAM(signal_all, int, 0, 0444, "ask for a completion of every work request");
PARAM(bundle, int, 1, 0644, "let small messages share a doorbell, and a send if the peer can");
PARAM(cq_moderation, int, 1, 0644, "let a busy poller pause, while that raises its rate");
PARAM(eager_size, uint, 16384, 0644, "most bytes that go without RDMA, if the peer takes that");
PARAM(max_conns, uint, 131072, 0644, "most connections per interface");
PARAM(max_conns_per_peer, uint, 1024, 0644, "most connections per peer");
PARAM(max_handshakes, uint, 4096, 0644, "most incoming handshakes under way per interface");
PARAM(max_history, uint, 16384, 0444, "most peers per interface whose past is remembered");
PARAM(max_pool_mb, uint, 1024, 0444, "MiB to which each pool may grow");
PARAM(pool_idle, uint, 300, 0644, "seconds that a pool keeps what it has grown and doesn't use");

/* Only a test build has these. */
TEST_PARAM(fail_skip, uint, 0, 0644, "how often fail_site passes first");
TEST_PARAM(fail_count, uint, 0, 0644, "how often fail_site then fails");
TEST_PARAM(test_grow_delay_ms, uint, 0, 0644, "delay before a pool grows");
TEST_PARAM(test_max_qp_wr, uint, 0, 0644,
	   "pretend that the device's queues are no deeper than this");
TEST_PARAM(test_partial_post, uint, 0, 0644,
	   "how many doorbells are to fail after their first request");
TEST_PARAM(test_lose_established, uint, 0, 0644,
	   "how many ESTABLISHED events a listener is to miss");
TEST_PARAM(test_close_established, uint, 0, 0644,
	   "how many connections close as they are established");
TEST_PARAM(test_unsignalled, uint, 0, 0644, "how many doorbells are to ask for no completion");
TEST_PARAM(test_clock_ahead_ms, uint, 0, 0644, "how far the driver's clock is ahead of LNet's");
