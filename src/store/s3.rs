//! An archive in S3. The SDK's async runtime stays inside this file.

use std::error::Error;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::ops::Range;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use aws_config::environment::EnvironmentVariableRegionProvider;
use aws_config::meta::region::RegionProviderChain;
use aws_config::profile::ProfileFileRegionProvider;
use aws_config::retry::RetryConfig;
use aws_config::timeout::TimeoutConfig;
use aws_config::{BehaviorVersion, Region};
use aws_credential_types::Credentials;
use aws_credential_types::provider::ProvideCredentials;
use aws_sdk_s3::Client;
use aws_sdk_s3::config::http::HttpResponse;
use aws_sdk_s3::config::{
    RequestChecksumCalculation, ResponseChecksumValidation, StalledStreamProtectionConfig,
};
use aws_sdk_s3::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_s3::operation::put_object::builders::PutObjectFluentBuilder;
use aws_sdk_s3::primitives::{ByteStream, DateTime, Length};
use aws_sdk_s3::types::{ServerSideEncryption, StorageClass};
use aws_smithy_http_client::proxy::ProxyConfig;
use aws_smithy_http_client::{Builder, ConnectorBuilder, tls};
use tokio::runtime::Runtime;
use tokio::time::timeout;

use super::clock::Clock;
use super::{
    Backend, Content, Download, ErrorKind, Fault, Listing, Object, Page, Version, VersionPage,
};
use crate::config::ArchiveConfig;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// A request fails when it makes no progress for this long. Slow is fine; silent is not.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(20);
/// Bytes in socket buffers move unseen, so an upload gets the time to send them at a crawl.
const UNSEEN_BYTES: u64 = 4 << 20;
const CRAWL_BYTES_PER_SECOND: u64 = 32 << 10;
const FILE_BUFFER_BYTES: usize = 128 << 10;
/// The infrequent-access classes bill a smaller object as if it were this large.
const MIN_CLASSED_BYTES: u64 = 128 << 10;

pub struct S3 {
    runtime: Arc<Runtime>,
    client: Client,
    clock: Clock,
    bucket: String,
    /// Empty, or ending in `/`.
    prefix: String,
    kms_key_id: Option<String>,
    storage_class: Option<StorageClass>,
    checksums: bool,
    /// The SDK says what is wrong with a profile only once.
    first_credentials_error: OnceLock<String>,
}

impl S3 {
    pub fn new(bucket: &str, prefix: &str, config: &ArchiveConfig) -> anyhow::Result<Self> {
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(2)
            .max_blocking_threads(4)
            .thread_name("s3")
            .enable_all()
            .build()?;
        let clock = Clock::default();
        Ok(S3 {
            client: runtime.block_on(client(config, clock.clone())),
            clock,
            runtime: Arc::new(runtime),
            bucket: bucket.to_owned(),
            prefix: prefix.to_owned(),
            kms_key_id: config.kms_key_id.clone(),
            storage_class: config.storage_class.as_deref().map(StorageClass::from),
            checksums: config.checksums,
            first_credentials_error: OnceLock::new(),
        })
    }

    fn full(&self, key: &str) -> String {
        format!("{}{key}", self.prefix)
    }

    fn relative(&self, key: Option<&str>) -> Option<String> {
        Some(key?.strip_prefix(&self.prefix)?.to_owned())
    }

    fn object(
        &self,
        key: Option<&str>,
        size: Option<i64>,
        modified: Option<&DateTime>,
    ) -> Option<Object> {
        Some(Object {
            // Consoles and sync tools leave empty objects that stand for folders.
            key: self.relative(key).filter(|key| !key.ends_with('/'))?,
            size: size.unwrap_or(0).cast_unsigned(),
            modified: jiff::Timestamp::from_second(modified.map_or(0, DateTime::secs))
                .unwrap_or_default(),
        })
    }

    fn send<T, E: Error + ProvideErrorMetadata + 'static>(
        &self,
        permission: &str,
        request: impl Future<Output = Result<T, SdkError<E, HttpResponse>>>,
    ) -> Result<T, Fault> {
        let reply = self.runtime.block_on(async { timeout(SILENCE_TIMEOUT, request).await });
        reply.map_err(|_| silence())?.map_err(|error| self.fault(&error, permission))
    }

    fn put_request(&self, key: &str) -> PutObjectFluentBuilder {
        (self.client.put_object().bucket(&self.bucket).key(self.full(key)))
            .set_server_side_encryption(
                self.kms_key_id.as_ref().map(|_| ServerSideEncryption::AwsKms),
            )
            .set_ssekms_key_id(self.kms_key_id.clone())
    }

    fn fault<E>(&self, error: &SdkError<E, HttpResponse>, permission: &str) -> Fault
    where
        E: Error + ProvideErrorMetadata + 'static,
    {
        match error.raw_response() {
            Some(response) => refusal(response.status().as_u16(), error, permission),
            None => Fault {
                kind: ErrorKind::Transient,
                cause: why_unsent(error, &self.first_credentials_error),
            },
        }
    }

    async fn upload(&self, key: &str, content: Content<'_>) -> Result<(), Fault> {
        let (body, size, crc, mut source) = match content {
            Content::Bytes(bytes) => {
                (bytes.to_vec().into(), bytes.len() as u64, crc32fast::hash(bytes), None)
            }
            Content::File(path) => {
                let mut file = File::open(path)?;
                let size = file.metadata()?.len();
                let crc = crc32(&file)?;
                file.rewind()?;
                let body = ByteStream::read_from()
                    .file(file.try_clone()?.into())
                    .length(Length::Exact(size))
                    .buffer_size(FILE_BUFFER_BYTES)
                    .build();
                (body.await.map_err(io::Error::other)?, size, crc, Some(file))
            }
        };
        let checksum = base64_simd::STANDARD.encode_to_string(crc.to_be_bytes());
        let request = (self.put_request(key).body(body))
            .set_checksum_crc32(self.checksums.then_some(checksum))
            .set_storage_class(self.storage_class.clone().filter(|_| size >= MIN_CLASSED_BYTES));
        let mut reply = Box::pin(request.send());

        let unseen = Duration::from_secs(size.min(UNSEEN_BYTES) / CRAWL_BYTES_PER_SECOND);
        let mut sent = 0;
        loop {
            if let Ok(reply) = timeout(SILENCE_TIMEOUT + unseen, &mut reply).await {
                return reply.map(drop).map_err(|error| self.fault(&error, "s3:PutObject"));
            }
            // The clone that the SDK reads from shares its position with `source`.
            let position = source.as_mut().map_or(Ok(0), File::stream_position)?;
            if std::mem::replace(&mut sent, position) == position {
                return Err(silence());
            }
        }
    }
}

impl Backend for S3 {
    fn put(&self, key: &str, content: Content) -> Result<(), Fault> {
        self.runtime.block_on(self.upload(key, content))
    }

    /// The store checks the permission first, and then refuses the object for its wrong checksum.
    fn test_write(&self, key: &str) -> Result<(), Fault> {
        let wrong = base64_simd::STANDARD.encode_to_string([0; 16]);
        let request =
            self.put_request(key).body(ByteStream::from_static(b"test")).content_md5(wrong);
        match self.send("s3:PutObject", request.send()) {
            Err(fault) if fault.cause.starts_with("HTTP 403") => Err(fault),
            _ => Ok(()),
        }
    }

    fn get(
        &self,
        key: &str,
        version: Option<&str>,
        range: Option<Range<u64>>,
    ) -> Result<Download, Fault> {
        let request = (self.client.get_object().bucket(&self.bucket).key(self.full(key)))
            .set_version_id(version.map(str::to_owned))
            .set_range(range.map(|range| format!("bytes={}-{}", range.start, range.end - 1)));
        let permission = if version.is_some() { "s3:GetObjectVersion" } else { "s3:GetObject" };
        let body = self.send(permission, request.send())?.body;
        Ok(Box::new(Body { body, chunk: Default::default(), runtime: self.runtime.clone() }))
    }

    fn list(&self, listing: Listing) -> Result<Page, Fault> {
        let request = (self.client.list_objects_v2().bucket(&self.bucket))
            .prefix(self.full(listing.prefix))
            .set_start_after(listing.after.map(|key| self.full(key)))
            .set_max_keys(listing.limit.map(i32::from))
            .set_delimiter(listing.shallow.then(|| "/".to_owned()))
            .set_continuation_token(listing.resume.map(str::to_owned));
        let reply = self.send("s3:ListBucket", request.send())?;
        let objects = reply
            .contents()
            .iter()
            .filter_map(|it| self.object(it.key(), it.size(), it.last_modified()));
        Ok(Page {
            objects: objects.collect(),
            folders: reply
                .common_prefixes()
                .iter()
                .filter_map(|it| self.relative(it.prefix()))
                .collect(),
            resume: reply.next_continuation_token.filter(|token| !token.is_empty()),
        })
    }

    fn list_versions(
        &self,
        listing: Listing,
        after_version: Option<&str>,
    ) -> Result<VersionPage, Fault> {
        let request = (self.client.list_object_versions().bucket(&self.bucket))
            .prefix(self.full(listing.prefix))
            .set_key_marker(listing.after.map(|key| self.full(key)))
            .set_version_id_marker(after_version.map(str::to_owned))
            .set_delimiter(listing.shallow.then(|| "/".to_owned()));
        let reply = match self.send("s3:ListBucketVersions", request.send()) {
            // A store that cannot list versions keeps none.
            Err(fault) if fault.cause.starts_with("HTTP 501") => {
                return self.list(listing).map(VersionPage::unversioned);
            }
            reply => reply?,
        };
        let versions = reply.versions().iter().filter_map(|it| {
            let object = self.object(it.key(), it.size(), it.last_modified())?;
            Some(Version {
                object,
                id: it.version_id.clone(),
                is_current: it.is_latest == Some(true),
            })
        });
        let next =
            self.relative(reply.next_key_marker()).filter(|_| reply.is_truncated == Some(true));
        Ok(VersionPage {
            versions: versions.collect(),
            folders: reply
                .common_prefixes()
                .iter()
                .filter_map(|it| self.relative(it.prefix()))
                .collect(),
            resume: next.map(|key| (key, reply.next_version_id_marker.filter(|id| !id.is_empty()))),
        })
    }

    fn delete(&self, key: &str, version: Option<&str>) -> Result<(), Fault> {
        let request = (self.client.delete_object().bucket(&self.bucket).key(self.full(key)))
            .set_version_id(version.map(str::to_owned));
        let permission =
            if version.is_some() { "s3:DeleteObjectVersion" } else { "s3:DeleteObject" };
        self.send(permission, request.send()).map(drop)
    }

    fn locate(&self, key: &str) -> String {
        format!("s3://{}/{}", self.bucket, self.full(key))
    }

    fn now(&self) -> jiff::Timestamp {
        self.clock.now()
    }
}

/// Why a request to AWS got no reply. The SDK says what is wrong with a profile only once, so
/// `first_credentials_error` keeps that.
pub fn why_unsent(error: &dyn Error, first_credentials_error: &OnceLock<String>) -> String {
    let causes = std::iter::successors(error.source(), |&cause| cause.source());
    let causes: Vec<_> = causes.map(ToString::to_string).collect();
    let last = causes.last().cloned().unwrap_or_else(|| error.to_string());
    let mut lines = last.lines().map(|line| line.trim().trim_end_matches([':', '.']));
    let mut cause = lines.next().unwrap_or_default().to_owned();
    if !causes.iter().any(|cause| cause.contains("credential")) {
        return cause;
    }
    // The chain gives a line for each provider. Only the profile's can be a mistake of the user's.
    if let Some(profile) = lines.find(|line| line.contains("Profile:")) {
        cause = format!("no credentials were found ({profile})");
    }
    if cause.contains("already taken") {
        cause = first_credentials_error.get().cloned().unwrap_or(cause);
    } else {
        let _ = first_credentials_error.set(cause.clone());
    }
    format!(
        "{cause}; use `aws login`, AWS_PROFILE, a role, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
    )
}

/// From the standard chain, for another service than S3.
pub fn aws_credentials(region: &str) -> anyhow::Result<Credentials> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async {
        let shared = loader().region(Region::new(region.to_owned())).load().await;
        let provider =
            anyhow::Context::context(shared.credentials_provider(), "no AWS credentials")?;
        Ok(provider.provide_credentials().await?)
    })
}

fn loader() -> aws_config::ConfigLoader {
    let http = Builder::new().build_with_connector_fn(|settings, components| {
        let mut connector = ConnectorBuilder::default().proxy_config(ProxyConfig::from_env());
        connector.set_connector_settings(settings.cloned());
        connector.set_sleep_impl(components.and_then(|components| components.sleep_impl()));
        connector
            .tls_provider(tls::Provider::Rustls(tls::rustls_provider::CryptoMode::AwsLc))
            .build()
    });
    aws_config::defaults(BehaviorVersion::latest()).http_client(http)
}

/// The credentials, the region and the HTTP client, for any service.
pub async fn aws_settings(region: Option<String>, endpoint: Option<&str>) -> aws_config::SdkConfig {
    let region = RegionProviderChain::first_try(region.map(Region::new));
    // The default chain ends at the EC2 metadata service, which knows nothing of other stores.
    let region = match endpoint {
        None => region.or_default_provider(),
        Some(_) => region
            .or_else(EnvironmentVariableRegionProvider::new())
            .or_else(ProfileFileRegionProvider::new()),
    };
    loader().region(region.or_else("us-east-1")).load().await
}

async fn client(config: &ArchiveConfig, clock: Clock) -> Client {
    let shared = aws_settings(config.region.clone(), config.endpoint.as_deref()).await;
    let mut builder = aws_sdk_s3::config::Builder::from(&shared)
        .interceptor(clock)
        .retry_config(RetryConfig::disabled())
        .timeout_config(TimeoutConfig::builder().connect_timeout(CONNECT_TIMEOUT).build())
        .stalled_stream_protection(StalledStreamProtectionConfig::disabled())
        // A checksum computed beforehand spares the trailer encoding that many stores lack.
        .request_checksum_calculation(RequestChecksumCalculation::WhenRequired)
        .response_checksum_validation(ResponseChecksumValidation::WhenRequired);
    if let Some(endpoint) = &config.endpoint {
        builder = builder.endpoint_url(endpoint).force_path_style(true);
    }
    Client::from_conf(builder.build())
}

fn crc32(file: &File) -> io::Result<u32> {
    let mut reader = BufReader::with_capacity(FILE_BUFFER_BYTES, file);
    let mut crc = crc32fast::Hasher::new();
    while !reader.fill_buf()?.is_empty() {
        crc.update(reader.buffer());
        reader.consume(reader.buffer().len());
    }
    Ok(crc.finalize())
}

fn silence() -> Fault {
    Fault { kind: ErrorKind::Transient, cause: "the store stopped answering".to_owned() }
}

fn refusal(status: u16, error: &impl ProvideErrorMetadata, permission: &str) -> Fault {
    let code = error.code().unwrap_or("no error code");
    let (kind, advice) = match (status, code) {
        (_, "NoSuchBucket") => {
            (ErrorKind::Refused, "; create the bucket or correct archive.url".into())
        }
        (404, _) => (ErrorKind::NotFound, String::new()),
        (413, _) | (_, "EntityTooLarge") => (ErrorKind::TooLarge, String::new()),
        (_, "InvalidObjectState") => (ErrorKind::Refused, "; restore it from Glacier first".into()),
        (301, _) | (_, "AuthorizationHeaderMalformed") => {
            (ErrorKind::Refused, "; set archive.region to the bucket's region".into())
        }
        // The SDK learns the store's time from this reply, and signs the next request with it.
        (_, "RequestTimeTooSkewed") => (ErrorKind::Transient, "; set this machine's clock".into()),
        (501, _) => (ErrorKind::Refused, "; some stores need archive.checksums = false".into()),
        (403, _) => {
            (ErrorKind::Refused, format!("; the credentials must be valid and allow {permission}"))
        }
        (200..=299 | 408 | 409 | 429 | 500.., _) | (_, "RequestTimeout") => {
            (ErrorKind::Transient, String::new())
        }
        _ => (ErrorKind::Refused, String::new()),
    };
    let detail = error.message().map(|message| format!(" ({message})")).unwrap_or_default();
    Fault { kind, cause: format!("HTTP {status}, {code}{detail}{advice}") }
}

struct Body {
    body: ByteStream,
    chunk: io::Cursor<Vec<u8>>,
    runtime: Arc<Runtime>,
}

impl Read for Body {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.chunk.fill_buf()?.is_empty() {
            let next = async { timeout(SILENCE_TIMEOUT, self.body.try_next()).await };
            match self.runtime.block_on(next)?.map_err(io::Error::other)? {
                Some(chunk) => self.chunk = io::Cursor::new(chunk.into()),
                None => break,
            }
        }
        self.chunk.read(buffer)
    }
}
