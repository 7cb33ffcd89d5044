//! Many clients at once.

use futures::future::join_all;
use millstream::Device;
use tokio::io::AsyncReadExt;

use crate::server::start;
use crate::service::METRICS;
use crate::{model, text};

const CLIENTS: usize = 64;

#[tokio::test(flavor = "multi_thread")]
async fn each_of_64_clients_gets_its_own_answers_while_a_tenth_hang_up() {
    let (_turn, device) = (METRICS.lock().await, Device::best().await.unwrap());
    let mut model = model(&device, 1).await;
    let texts: Vec<String> = (0..CLIENTS).map(|seed| text(seed, 1 + seed * seed % 61)).collect();
    let mut alone = Vec::new();
    for text in &texts {
        let ids = model.tokenizer.encode(text).unwrap();
        alone.extend(model.encoder.embed(&[ids]).await.unwrap());
    }
    let (caller, _server) = start(model, 256).await;

    let client = async |client: usize| {
        for round in 0..5 {
            let first = (client * 7 + round * 13) % (CLIENTS - 3);
            let own = first..first + 1 + (client + round) % 3;
            if client.is_multiple_of(10) {
                // Some leave at once, and some in the middle of the answer.
                let mut connection = caller.begin(&texts[own]).await;
                connection.read_exact(&mut vec![0; round % 2]).await.unwrap();
            } else {
                assert!(caller.embed(&texts[own.clone()]).await == alone[own], "client {client}");
            }
        }
    };
    join_all((0..CLIENTS).map(client)).await;
    caller.until_under_way(0).await;
    let metrics = caller.get("/metrics").await.1;
    for name in ["embed_batch_texts_count", "embed_tokens_total", "millstream_"] {
        assert!(metrics.contains(name), "{name} is missing from {metrics}");
    }
}
