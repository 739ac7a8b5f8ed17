"""Checks with AWS's own Python client that the stub misbehaves in the ways that the other tests rely on."""

import threading
import unittest
from typing import Any

import boto3
from botocore.config import Config
from botocore.exceptions import ClientError
from stub.account import Account
from stub.control import apply
from stub.server import Server


class StubTest(unittest.TestCase):
    def setUp(self) -> None:
        self.account = Account()
        self.control(launch_templates={"gpu": {"type": "p5.48xlarge", "capacity": 3}})
        server = Server(0, self.account)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        self.addCleanup(server.server_close)
        self.addCleanup(server.shutdown)
        self.ec2 = boto3.client(
            "ec2",
            "us-east-1",
            endpoint_url=f"http://127.0.0.1:{server.server_port}",
            aws_access_key_id="test",
            aws_secret_access_key="test",
            config=Config(retries={"total_max_attempts": 1}, proxies={}),
        )
        self.addCleanup(self.ec2.close)

    def control(self, **request: Any) -> None:
        apply(self.account, request)

    def launch(self, least: int, most: int, **more: Any) -> list[str]:
        template = {"LaunchTemplateName": "gpu"}
        reply = self.ec2.run_instances(LaunchTemplate=template, MinCount=least, MaxCount=most, **more)
        return [i["InstanceId"] for i in reply["Instances"]]

    def fleet(self, count: int, **more: Any) -> tuple[int, list[str]]:
        config = {
            "LaunchTemplateSpecification": {"LaunchTemplateName": "gpu", "Version": "$Default"},
            "Overrides": [{"InstanceType": "p4d.24xlarge"}, {"InstanceType": "p5.48xlarge"}],
        }
        target = {"TotalTargetCapacity": count, "DefaultTargetCapacityType": "spot"}
        reply = self.ec2.create_fleet(
            Type="instant", LaunchTemplateConfigs=[config], TargetCapacitySpecification=target, **more
        )
        return sum(len(i["InstanceIds"]) for i in reply["Instances"]), [e["ErrorCode"] for e in reply["Errors"]]

    def describe(self, instance: str) -> Any:
        return self.ec2.describe_instances(InstanceIds=[instance])["Reservations"][0]["Instances"][0]

    def refuses(self, code: str) -> Any:
        return self.assertRaisesRegex(ClientError, rf"\({code}\)")

    def test_capacity_gives_a_short_reply_or_none(self) -> None:
        with self.refuses("InsufficientInstanceCapacity"):
            self.launch(4, 4)
        with self.refuses("DryRunOperation"):
            self.launch(1, 1, DryRun=True)
        self.assertEqual(len(self.launch(1, 4)), 3)

    def test_a_token_launches_once(self) -> None:
        ids = self.launch(1, 1, ClientToken="a")
        self.assertEqual(self.launch(1, 1, ClientToken="a"), ids)
        with self.refuses("IdempotentParameterMismatch"):
            self.launch(2, 2, ClientToken="a")
        self.ec2.terminate_instances(InstanceIds=ids)
        with self.refuses("IdempotentInstanceTerminated"):
            self.launch(1, 1, ClientToken="a")

    def test_a_fleet_reports_errors_in_a_success(self) -> None:
        short = "InsufficientInstanceCapacity"
        self.control(launch_templates={"gpu": {"sold_out": ["p4d.24xlarge"]}})
        self.control(fault={"action": "CreateFleet", "fleet_error": "RequestLimitExceeded"})
        self.assertEqual(self.fleet(1), (0, ["RequestLimitExceeded"]))
        self.assertEqual(self.fleet(4, SpotOptions={"MinTargetCapacity": 4, "SingleInstanceType": True})[0], 0)
        for _ in range(2):
            self.assertEqual(self.fleet(4, ClientToken="a"), (3, [short, short]))
        self.assertEqual([self.describe(i)["InstanceLifecycle"] for i in self.account.instances], ["spot"] * 3)

    def test_protection_spares_only_its_zone(self) -> None:
        ids = self.launch(3, 3)
        self.control(set={"id": ids[0], "protected": True})
        self.control(set={"id": ids[2], "zone": "us-east-1b"})
        with self.refuses("OperationNotPermitted"):
            self.ec2.terminate_instances(InstanceIds=ids)
        self.assertEqual(self.account.terminated, ids[2:])
        self.assertEqual(self.describe(ids[2])["StateReason"]["Code"], "Client.UserInitiatedShutdown")

    def test_addresses_are_out_of_order_reused_or_absent(self) -> None:
        self.control(launch_templates={"gpu": {"cards": 3}}, reuse_addresses=True)
        [old] = self.launch(1, 1)
        cards = self.describe(old)["NetworkInterfaces"]
        self.assertEqual([card["Attachment"]["NetworkCardIndex"] for card in cards], [2, 1, 0])
        self.ec2.terminate_instances(InstanceIds=[old])
        [new] = self.launch(1, 1)
        self.assertEqual(self.describe(new)["NetworkInterfaces"][2]["PrivateIpAddress"], cards[2]["PrivateIpAddress"])
        self.control(set={"id": new, "address_hidden": True})
        self.assertNotIn("PrivateIpAddress", self.describe(new))

    def test_status_has_events_ebs_and_limits(self) -> None:
        [_, ill] = self.launch(2, 2)
        self.control(set={"id": ill, "ebs_impaired_since": 1, "event": "instance-stop"})
        impaired = [{"Name": "attached-ebs-status.status", "Values": ["impaired"]}]
        [status] = self.ec2.describe_instance_status(Filters=impaired)["InstanceStatuses"]
        self.assertEqual(status["AttachedEbsStatus"]["Status"], "impaired")
        self.assertEqual((status["InstanceId"], status["Events"][0]["Code"]), (ill, "instance-stop"))
        with self.refuses("InvalidParameterValue"):
            self.ec2.describe_instance_status(InstanceIds=[ill] * 101)
        with self.refuses("FilterLimitExceeded"):
            self.ec2.describe_instances(Filters=[{"Name": "instance-id", "Values": [ill] * 201}])

    def test_a_reservation_fills_up(self) -> None:
        self.control(reservations={"cr-1": {"count": 2}}, launch_templates={"gpu": {"reservation": "cr-1"}})
        [template] = self.ec2.describe_launch_templates()["LaunchTemplates"]
        versions = self.ec2.describe_launch_template_versions(LaunchTemplateId=template["LaunchTemplateId"])
        specification = versions["LaunchTemplateVersions"][0]["LaunchTemplateData"]["CapacityReservationSpecification"]
        self.assertEqual(specification["CapacityReservationTarget"]["CapacityReservationId"], "cr-1")
        self.launch(2, 2)
        self.assertEqual(
            self.ec2.describe_capacity_reservations()["CapacityReservations"][0]["AvailableInstanceCount"], 0
        )
        with self.refuses("ReservationCapacityExceeded"):
            self.launch(1, 1)

    def test_a_permanent_fault_lasts_until_cleared(self) -> None:
        self.control(fault={"action": "*", "error": "UnauthorizedOperation", "permanent": True})
        for _ in range(3):
            with self.refuses("UnauthorizedOperation"):
                self.ec2.describe_instance_types()
        self.control(clear=True)
        [kind] = self.ec2.describe_instance_types(InstanceTypes=["p5.48xlarge"])["InstanceTypes"]
        self.assertEqual(kind["GpuInfo"]["Gpus"][0]["Count"], 8)
