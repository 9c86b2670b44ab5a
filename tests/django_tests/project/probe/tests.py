"""Tests as a user would write them. test_testing.py runs them under Django's runner."""

from contextlib import suppress
from datetime import timedelta

from django.db import transaction
from django.test import SimpleTestCase, TestCase, TransactionTestCase
from shop.models import Order

from duly.contrib.django import app
from probe.tasks import Declined, acount, add, count, double, flaky, order


class WithNoHelp(SimpleTestCase):
    def test_jobs_go_to_a_private_store(self):
        self.assertEqual(add.get_result(add.enqueue(1, 2).id).status, "READY")
        self.assertEqual(app.get(double.enqueue(1).id).state, "ready")


class InAnAsyncTest(TestCase):
    async def test_handlers_see_the_tests_rows(self):
        await Order.objects.acreate()
        with app.testing(raises=True) as jobs:
            results = [await each.aenqueue() for each in (count, acount, count)]
            await jobs.adrain()
            for result in results:
                await result.arefresh()
        self.assertEqual([each.return_value for each in results], [[1, None]] * 3)


class Scenarios:
    def setUp(self):
        self.jobs = self.enterContext(app.testing())

    def test_handlers_see_the_tests_rows(self):
        Order.objects.create()
        results = [count.enqueue(), acount.enqueue(), count.enqueue()]
        self.jobs.drain()
        self.assertEqual([each.task.get_result(each.id).return_value for each in results], [[1, None]] * 3)

    def test_jobs_follow_atomic(self):
        with self.captured(), transaction.atomic():
            add.enqueue(1, b=2)
            with suppress(Declined), transaction.atomic():
                double.enqueue(1)
                raise Declined
            self.jobs.assert_not_enqueued(add)
        self.jobs.assert_enqueued(add, 1, 2)
        with self.assertRaisesMessage(AssertionError, '{"a":1,"b":2}'):
            self.jobs.assert_enqueued(add, 1, 3)
        self.assertEqual(self.jobs.drain(), 1)

    def test_complete_follows_atomic(self):
        kept, undone = order.enqueue("tea", False), order.enqueue("gold", True)
        with self.assertLogs("duly"):
            self.jobs.drain()
        self.assertEqual((kept.result(), app.get(undone.id).state), ("committed", "dead"))
        self.assertEqual([job.label for job in app.jobs(task=double.name, state="done")], ["tea"])


class InATestCase(Scenarios, TestCase):
    def captured(self):
        return self.captureOnCommitCallbacks(execute=True)

    def test_the_clock_moves_and_errors_can_reach_the_test(self):
        self.jobs.raises = True
        flaky.using(run_after=self.jobs.now + timedelta(days=1)).enqueue(1)
        self.assertEqual(self.jobs.drain(), 0)
        with self.assertRaises(Declined), self.assertLogs("duly"):
            self.jobs.advance(timedelta(days=1))


class InATransactionTestCase(Scenarios, TransactionTestCase):
    captured = suppress
