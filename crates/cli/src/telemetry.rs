//! The log, and traces over OTLP.

use std::collections::HashMap;
use std::io::IsTerminal;

use countersign_engine::trace::{BRIDGE, Bridge};
use countersign_protocol::TraceContext;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::TracerProvider;
use opentelemetry_otlp::SpanExporter;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::SdkTracerProvider;
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{EnvFilter, Layer, fmt};

use crate::failure::{Failure, Result};
use crate::print::Format;

/// Sends the last spans when it is dropped.
pub struct Telemetry(Option<SdkTracerProvider>);

impl Drop for Telemetry {
    fn drop(&mut self) {
        let _ = self.0.take().map(|provider| provider.shutdown());
    }
}

/// Starts the log, and the export of traces if OpenTelemetry's own variables name a collector.
///
/// Only our own crates log, because at verbose levels the HTTP and MCP libraries print payloads.
/// Spans are exported without the log's lines.
pub fn start(service: &'static str, default_level: &str, format: Format) -> Result<Telemetry> {
    let level = std::env::var("COUNTERSIGN_LOG")
        .ok()
        .filter(|level| level.parse::<tracing::Level>().is_ok());
    let log = fmt::layer().with_target(false).with_writer(std::io::stderr);
    let log = match format {
        Format::Text => log.with_ansi(std::io::stderr().is_terminal()).boxed(),
        Format::Json => log.json().flatten_event(true).with_current_span(false).boxed(),
    };

    let has_collector =
        is_set("OTEL_EXPORTER_OTLP_ENDPOINT") || is_set("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT");
    let provider = has_collector.then(|| tracer_provider(service)).transpose()?;
    let spans = provider.as_ref().map(|provider| {
        let layer = tracing_opentelemetry::layer()
            .with_tracer(provider.tracer("countersign"))
            .with_location(false)
            .with_threads(false);
        layer.with_filter(filter_fn(|metadata| {
            metadata.is_span() && metadata.target().starts_with("countersign")
        }))
    });
    let filter =
        EnvFilter::new(format!("off,countersign={}", level.as_deref().unwrap_or(default_level)));
    tracing_subscriber::registry().with(log.with_filter(filter)).with(spans).init();
    Ok(Telemetry(provider))
}

fn is_set(variable: &str) -> bool {
    std::env::var_os(variable).is_some_and(|value| !value.is_empty())
}

fn tracer_provider(service: &'static str) -> Result<SdkTracerProvider> {
    let exporter = SpanExporter::builder().with_http().build().map_err(|_| {
        Failure::usage("the OTEL_EXPORTER_OTLP_ variables do not name an OTLP/HTTP collector")
    })?;
    let resource = if is_set("OTEL_SERVICE_NAME") {
        Resource::builder()
    } else {
        Resource::builder().with_service_name(service)
    };
    BRIDGE.get_or_init(|| Bridge { set_parent, context_of });
    let provider = SdkTracerProvider::builder().with_resource(resource.build());
    Ok(provider.with_batch_exporter(exporter).build())
}

fn set_parent(span: &Span, parent: &TraceContext) {
    let headers: HashMap<String, String> =
        parent.headers().map(|(name, value)| (name.into(), value.into())).collect();
    let _ = span.set_parent(TraceContextPropagator::new().extract(&headers));
}

fn context_of(span: &Span) -> Option<TraceContext> {
    let mut headers = HashMap::<String, String>::new();
    TraceContextPropagator::new().inject_context(&span.context(), &mut headers);
    TraceContext::parse(
        headers.get("traceparent")?,
        headers.get("tracestate").map(String::as_str).filter(|state| !state.is_empty()),
    )
}
