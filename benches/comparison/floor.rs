//! The least that listing a cluster costs: the SDK reads every page of `DescribeInstances`, and nothing is kept.
//!
//! Its argument is the number of instances to expect.

use anyhow::{Context, ensure};
use aws_config::{BehaviorVersion, Region};

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let expected: usize = std::env::args().nth(1).context("give the number of instances")?.parse()?;
    let sdk = aws_config::defaults(BehaviorVersion::latest()).region(Region::new("us-east-1")).load().await;
    let mut pages = aws_sdk_ec2::Client::new(&sdk).describe_instances().into_paginator().page_size(1000).send();
    let mut listed = 0;
    while let Some(page) = pages.try_next().await? {
        listed += page.reservations().iter().map(|group| group.instances().len()).sum::<usize>();
    }
    ensure!(listed == expected, "EC2 listed {listed} instances, not {expected}");
    Ok(())
}
