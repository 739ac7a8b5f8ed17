"""The parts of ec2_stub.py."""
