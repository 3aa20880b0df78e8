//! The program whose requests are timed. Like any other, it learns of a proxy and of whom to trust from its environment.

use std::time::Instant;

use anyhow::{Result, bail, ensure};
use reqwest::Client;
use serde_json::{Value, json};

use super::CREDENTIAL;
use super::server::SMALL_BODY;

/// The number of reads that open the connections and are not timed.
const WARM_UP_READS: usize = 20;
/// The length of the start of a download that is searched for the credential.
const SEARCHED_BYTES: usize = 1 << 20;

/// Does the job that `args` name, and prints what it measured as JSON.
pub async fn run(args: &[&str]) -> Result<()> {
    let client = Client::builder().no_gzip().no_deflate().build()?;
    let measured = match args {
        ["read", url, count] => read(&client, url, count.parse()?).await?,
        ["download", url] => download(&client, url).await?,
        _ => bail!("there is no such job: {args:?}"),
    };
    println!("{measured}");
    Ok(())
}

/// Returns the time of each read.
async fn read(client: &Client, url: &str, count: usize) -> Result<Value> {
    let mut times = Vec::new();
    for number in 0..WARM_UP_READS + count {
        let start = Instant::now();
        let body = client.get(format!("{url}?number={number}")).send().await?.text().await?;
        times.push(start.elapsed());
        ensure!(body == SMALL_BODY, "the answer was {body}");
    }
    Ok(json!(times.split_off(WARM_UP_READS)))
}

/// Returns the number of bytes, the seconds that they took, and whether the first of them held the credential.
async fn download(client: &Client, url: &str) -> Result<Value> {
    let start = Instant::now();
    let (mut response, mut first, mut bytes) = (client.get(url).send().await?.error_for_status()?, Vec::new(), 0);
    while let Some(chunk) = response.chunk().await? {
        bytes += chunk.len();
        if first.len() < SEARCHED_BYTES {
            first.extend_from_slice(&chunk);
        }
    }
    let seconds = start.elapsed().as_secs_f64();
    Ok(json!([bytes, seconds, memchr::memmem::find(&first, CREDENTIAL.as_bytes()).is_some()]))
}
