# SPDX-License-Identifier: GPL-2.0
import unittest

from lablib.barriers import Barriers, Reply


class BarriersTest(unittest.TestCase):
    def setUp(self) -> None:
        self.barriers = Barriers(2)
        self.replies: dict[int, tuple[int, str]] = {}

    def reply(self, node: int) -> Reply:
        return lambda status, text: self.replies.update({node: (status, text)})

    def test_a_barrier_opens_for_the_last_node_every_time(self) -> None:
        for _ in range(2):
            self.replies.clear()
            self.barriers.barrier(1, self.reply(1))
            self.assertEqual(self.replies, {})
            self.barriers.barrier(2, self.reply(2))
            self.assertEqual(self.replies, {1: (0, ""), 2: (0, "")})

    def test_an_ended_node_fails_present_and_later_waits(self) -> None:
        self.barriers.barrier(1, self.reply(1))
        self.barriers.end(2)
        self.assertEqual(self.replies.pop(1), (1, "node 2 has ended"))
        self.barriers.gather(1, "0", self.reply(1))
        self.assertEqual(self.replies.pop(1), (1, "node 2 has ended"))

    def test_a_gather_fails_barriers_and_orders_values_by_node(self) -> None:
        self.barriers.gather(2, "b", self.reply(2))
        self.barriers.barrier(1, self.reply(1))
        self.assertEqual(self.replies, {1: (1, "node 2 has left this case")})
        self.barriers.gather(1, "a", self.reply(1))
        self.assertEqual(self.replies, {1: (0, "a\tb"), 2: (0, "a\tb")})

    def test_a_node_that_was_reset_must_arrive_again(self) -> None:
        self.barriers.barrier(1, self.reply(1))
        self.barriers.withdraw(1)
        self.barriers.barrier(2, self.reply(2))
        self.assertEqual(self.replies, {})
