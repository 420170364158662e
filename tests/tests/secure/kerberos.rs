//! Kerberos, with a KDC on loopback. Kerberos reads its settings from the environment, so the pool runs in
//! a worker process.

use std::net::{Ipv4Addr, TcpListener, TcpStream, UdpSocket};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use highmark_tests::{Message, Scratch, Worker, unique, wait_until};

use crate::broker::{USER, broker, file, run_command};

pub const BROKER_PRINCIPAL: &str = "kafka/127.0.0.1@HIGHMARK.TEST";

/// Creates the KDC's database, `broker.keytab` and `client.keytab`.
pub fn create_realm(files: &Scratch) -> Result<()> {
    // The KDC's port is chosen when it starts.
    write_config(files, 1)?;
    let run =
        |program, arguments: &[&str]| run_command(create_command(files, program).args(arguments));
    run("kdb5_util", &["create", "-s", "-P", "dummy"])?;
    for (principal, keytab) in [(BROKER_PRINCIPAL, "broker.keytab"), (USER, "client.keytab")] {
        run("kadmin.local", &["add_principal", "-randkey", principal])?;
        run("kadmin.local", &["ktadd", "-k", keytab, principal])?;
    }
    Ok(())
}

/// One file serves the KDC and its clients.
fn write_config(files: &Scratch, port: u16) -> Result<()> {
    let directory = files.path().display();
    let config = format!(
        "[libdefaults]
            default_realm = HIGHMARK.TEST
            dns_canonicalize_hostname = false
            dns_lookup_kdc = false
            dns_lookup_realm = false
            dns_uri_lookup = false
            qualify_shortname = \"\"
        [realms]
            HIGHMARK.TEST = {{
                kdc = 127.0.0.1:{port}
                kdc_listen = 127.0.0.1:{port}
                kdc_tcp_listen = 127.0.0.1:{port}
                database_name = {directory}/principals
                key_stash_file = {directory}/stash
            }}
        [logging]
            default = FILE:{directory}/kerberos.log
        "
    );
    let lines = Vec::from_iter(config.lines().map(str::trim));
    Ok(std::fs::write(
        files.path().join("krb5.conf"),
        lines.join("\n"),
    )?)
}

fn create_command(files: &Scratch, program: &str) -> Command {
    let config = files.path().join("krb5.conf");
    let search_path = std::env::var("PATH").unwrap_or_default() + ":/usr/sbin";
    let mut command = Command::new(program);
    command
        .current_dir(files.path())
        .env("PATH", search_path)
        .env("KRB5_CONFIG", &config)
        .env("KRB5_KDC_PROFILE", &config)
        .env("KRB5CCNAME", files.path().join("credentials"));
    command
}

/// The KDC ends with the returned process group.
fn start_kdc(files: &Scratch) -> Result<Scratch> {
    let is_free = |&port: &u16| {
        let address = (Ipv4Addr::LOCALHOST, port);
        TcpListener::bind(address).is_ok() && UdpSocket::bind(address).is_ok()
    };
    // Below the range of ephemeral ports.
    let mut ports = (0..1_000).map(|_| fastrand::u16(10_000..32_000));
    let port = ports.find(is_free).context("there is no free port")?;
    write_config(files, port)?;
    let process_group = Scratch::new("kdc")?;
    let mut kdc = process_group.spawn_logged(create_command(files, "krb5kdc").arg("-n"), "log")?;
    wait_until("the KDC to listen", || {
        ensure!(kdc.try_wait()?.is_none(), "{}", files.read("kerberos.log"));
        Ok(TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_ok())
    })?;
    Ok(process_group)
}

#[test]
fn kerberos_login_from_a_keytab_carries_records_and_commits() -> Result<()> {
    let (cluster, files) = (&broker().cluster, &broker().files);
    let _kdc = start_kdc(files)?;
    let (topic, group) = (cluster.admin().topic("orders", 1)?, unique("secure"));
    cluster.writer()?.send(&topic, [Message::new("{}")])?;
    let mut command = create_command(files, env!("CARGO_BIN_EXE_worker"));
    command
        .args(["--brokers", &cluster.listener("KERBEROS")?])
        .args(["--topic", &topic, "--group", &group])
        .arg("-Xsecurity.protocol=SASL_PLAINTEXT")
        .arg("-Xsasl.mechanism=GSSAPI")
        .arg(format!("-Xsasl.kerberos.principal={USER}"))
        .arg("-X")
        .arg(format!(
            "sasl.kerberos.keytab={}",
            file("client.keytab").display()
        ));
    let mut worker = Worker::spawn(&mut command)?;
    worker.wait_for_finished(1)?;
    cluster.admin().wait_until_caught_up(&group, &topic)?;
    worker.stop()
}
