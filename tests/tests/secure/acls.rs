//! The ACLs that the book lists are sufficient.

use std::io::{Read, Write};
use std::net::TcpStream;

use anyhow::{Result, ensure};
use bytes::Bytes;
use highmark::{Protocol, Sasl};
use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::{CreateAclsRequest, CreateAclsResponse, RequestHeader};
use kafka_protocol::protocol::{Decodable, Encodable, Request};

use crate::broker::{RESTRICTED_USER, SECRET, at, broker};
use crate::stage::{Stage, works};

const TOPIC: i8 = 2;
const GROUP: i8 = 3;
const READ: i8 = 3;
const WRITE: i8 = 4;
const PREFIXED: i8 = 4;
const ALLOW: i8 = 3;

/// Allows the restricted user an operation on the resources whose names have this prefix.
fn create_acl(operation: i8, resource_type: i8, prefix: &'static str) -> Result<()> {
    let acl = AclCreation::default()
        .with_principal(format!("User:{RESTRICTED_USER}").into())
        .with_host("*".into())
        .with_permission_type(ALLOW)
        .with_operation(operation)
        .with_resource_type(resource_type)
        .with_resource_pattern_type(PREFIXED)
        .with_resource_name(prefix.into());
    let mut frame = Vec::new();
    RequestHeader::default()
        .with_request_api_key(CreateAclsRequest::KEY)
        .with_request_api_version(1)
        .encode(&mut frame, 1)?;
    (CreateAclsRequest::default().with_creations(vec![acl])).encode(&mut frame, 1)?;
    let mut socket = TcpStream::connect(broker().cluster.bootstrap())?;
    socket.write_all(&[&(frame.len() as u32).to_be_bytes(), &frame[..]].concat())?;
    let mut length = [0; 4];
    socket.read_exact(&mut length)?;
    let mut frame = vec![0; u32::from_be_bytes(length) as usize];
    socket.read_exact(&mut frame)?;
    // The header is the correlation id.
    let response = CreateAclsResponse::decode(&mut Bytes::from(frame).slice(4..), 1)?;
    ensure!(response.results[0].error_code == 0, "{response:?}");
    Ok(())
}

#[test]
fn documented_acls_suffice_for_a_member_and_a_replay() -> Result<()> {
    create_acl(READ, GROUP, "secure-")?;
    create_acl(READ, TOPIC, "orders-")?;
    create_acl(WRITE, TOPIC, "letters-")?;
    create_acl(WRITE, TOPIC, "outputs-")?;
    let kafka = at("BARE").sasl(Sasl::plain(RESTRICTED_USER, SECRET));
    let stage = Stage::start(kafka.clone().protocol(Protocol::Consumer))?;
    stage.exchange()?;
    ensure!(stage.stop()?.committed, "the last commit failed");

    create_acl(READ, TOPIC, "letters-")?;
    create_acl(WRITE, TOPIC, "orders-")?;
    works(kafka)
}
