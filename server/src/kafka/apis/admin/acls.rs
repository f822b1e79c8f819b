//! DescribeAcls, CreateAcls and DeleteAcls.

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::create_acls_response::AclCreationResult;
use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::delete_acls_response::{
    DeleteAclsFilterResult, DeleteAclsMatchingAcl,
};
use kafka_protocol::messages::describe_acls_response::{AclDescription, DescribeAclsResource};
use kafka_protocol::messages::{
    CreateAclsRequest, CreateAclsResponse, DeleteAclsRequest, DeleteAclsResponse,
    DescribeAclsRequest, DescribeAclsResponse,
};

use super::{DEFAULT_TIMEOUT, code_and_message, forward, latest_image, message};
use crate::cluster::control::ApiError;
use crate::cluster::controller::Admin;
use crate::kafka::Fault;
use crate::kafka::access::denied;
use crate::kafka::call::Call;
use crate::kafka::wire::shape::{I8, STRING, Shape, structures};
use crate::kafka::wire::text;
use crate::net;
use crate::security::acl::{
    ACLS_MAX, Acl, Filter, Matching, Operation, PatternType, Permission, ResourceType,
};

/// An ACL has the same fields as a filter.
pub(crate) const DESCRIBE: Shape = &[I8, STRING, I8, STRING, STRING, I8, I8];
pub(crate) const CHANGE: Shape = &[structures(DESCRIBE)];

/// Kafka's number for "any", in each field of a filter.
const ANY: i8 = 1;
/// Kafka's MATCH pattern type, which finds every ACL that applies to a name.
const MATCH: i8 = 2;

pub(crate) async fn describe(
    call: &Call,
    request: DescribeAclsRequest,
) -> Result<DescribeAclsResponse, Fault> {
    let asked = DeleteAclsFilter::default()
        .with_resource_type_filter(request.resource_type_filter)
        .with_resource_name_filter(request.resource_name_filter)
        .with_pattern_type_filter(request.pattern_type_filter)
        .with_principal_filter(request.principal_filter)
        .with_host_filter(request.host_filter)
        .with_operation(request.operation)
        .with_permission_type(request.permission_type);
    let response = DescribeAclsResponse::default().with_error_message(None);
    let filter = match admit(call).and_then(|()| filter(&asked)) {
        Ok(filter) => filter,
        Err(error) => {
            return Ok(response.with_error_code(error.code).with_error_message(message(&error)));
        }
    };
    let image = latest_image(call);
    let found = Vec::from_iter(image.acls.find(&filter));
    let patterns = found.chunk_by(|a, b| {
        (a.resource_type, a.pattern_type, &a.name) == (b.resource_type, b.pattern_type, &b.name)
    });
    let resources = patterns.map(|acls| {
        let entries = acls.iter().map(|acl| {
            AclDescription::default()
                .with_principal(text(&acl.principal))
                .with_host(text(&acl.host))
                .with_operation(acl.operation as i8)
                .with_permission_type(acl.permission as i8)
        });
        DescribeAclsResource::default()
            .with_resource_type(acls[0].resource_type as i8)
            .with_resource_name(text(&acls[0].name))
            .with_pattern_type(acls[0].pattern_type as i8)
            .with_acls(entries.collect())
    });
    Ok(response.with_resources(resources.collect()))
}

pub(crate) async fn create(
    call: &Call,
    request: CreateAclsRequest,
) -> Result<CreateAclsResponse, Fault> {
    let control = &call.session.shard.control;
    let create = |acls| control.administer(Admin::CreateAcls(acls), DEFAULT_TIMEOUT);
    let results = match admit(call) {
        Ok(()) => forward(request.creations.iter().map(new_acl), create).await,
        Err(error) => vec![Err(error); request.creations.len()],
    };
    let results = results.iter().map(code_and_message).map(|(code, message)| {
        AclCreationResult::default().with_error_code(code).with_error_message(message)
    });
    Ok(CreateAclsResponse::default().with_results(results.collect()))
}

pub(crate) async fn delete(
    call: &Call,
    request: DeleteAclsRequest,
) -> Result<DeleteAclsResponse, Fault> {
    let deleted = delete_matching(call, &request.filters).await;
    let results = deleted.unwrap_or_else(|error| vec![Err(error); request.filters.len()]);
    let results = results.into_iter().map(|result| {
        let entry = DeleteAclsFilterResult::default().with_error_message(None);
        match result {
            Ok(acls) => entry.with_matching_acls(acls.iter().map(matching).collect()),
            Err(error) => entry.with_error_code(error.code).with_error_message(message(&error)),
        }
    });
    Ok(DeleteAclsResponse::default().with_filter_results(results.collect()))
}

/// Returns the ACLs that each filter matched. The controller is sent those ACLs and not the
/// filters, so that a retried change cannot delete more.
async fn delete_matching(
    call: &Call,
    filters: &[DeleteAclsFilter],
) -> Result<Vec<Result<Vec<Acl>, ApiError>>, ApiError> {
    admit(call)?;
    let control = &call.session.shard.control;
    let delete =
        async |acls| control.administer(Admin::DeleteAcls(acls), DEFAULT_TIMEOUT).await.remove(0);
    // An empty change refreshes the view, so an ACL just made through another broker is not missed.
    delete(Vec::new()).await?;
    let (image, mut results, mut all) = (latest_image(call), Vec::new(), Vec::new());
    for asked in filters {
        let found = filter(asked).map(|filter| Vec::from_iter(image.acls.find(&filter).cloned()));
        all.extend(found.iter().flatten().cloned());
        if all.len() > ACLS_MAX {
            let why = format!("the filters find more than {ACLS_MAX} ACLs together: send fewer");
            return Err(ApiError::new(Code::InvalidRequest, why));
        }
        results.push(found);
        net::yield_to_reactor().await;
    }
    delete(all).await.map(|()| results)
}

fn admit(call: &Call) -> Result<(), ApiError> {
    if call.session.shard.config.authorizer.is_none() {
        let why = "this broker has no access control: set authorizer.class.name";
        return Err(ApiError::new(Code::SecurityDisabled, why));
    }
    call.check_cluster().map_err(denied)
}

fn parse<T>(what: &str, code: i8, from_code: fn(i8) -> Option<T>) -> Result<T, ApiError> {
    from_code(code)
        .ok_or_else(|| ApiError::new(Code::InvalidRequest, format!("no ACL has the {what} {code}")))
}

fn parse_or_any<T>(what: &str, code: i8, read: fn(i8) -> Option<T>) -> Result<Option<T>, ApiError> {
    (code != ANY).then(|| parse(what, code, read)).transpose()
}

fn new_acl(asked: &AclCreation) -> Result<Acl, ApiError> {
    Ok(Acl {
        resource_type: parse("resource type", asked.resource_type, ResourceType::from_code)?,
        pattern_type: parse("pattern type", asked.resource_pattern_type, PatternType::from_code)?,
        name: asked.resource_name.as_str().into(),
        principal: asked.principal.as_str().into(),
        host: asked.host.as_str().into(),
        operation: parse("operation", asked.operation, Operation::from_code)?,
        permission: parse("permission", asked.permission_type, Permission::from_code)?,
    })
}

fn filter(asked: &DeleteAclsFilter) -> Result<Filter<'_>, ApiError> {
    let resource_type = asked.resource_type_filter;
    Ok(Filter {
        resource_type: parse_or_any("resource type", resource_type, ResourceType::from_code)?,
        matching: match asked.pattern_type_filter {
            ANY => Matching::Any,
            MATCH => Matching::Covering,
            code => Matching::Only(parse("pattern type", code, PatternType::from_code)?),
        },
        name: asked.resource_name_filter.as_deref(),
        principal: asked.principal_filter.as_deref(),
        host: asked.host_filter.as_deref(),
        operation: parse_or_any("operation", asked.operation, Operation::from_code)?,
        permission: parse_or_any("permission", asked.permission_type, Permission::from_code)?,
    })
}

fn matching(acl: &Acl) -> DeleteAclsMatchingAcl {
    DeleteAclsMatchingAcl::default()
        .with_error_message(None)
        .with_resource_type(acl.resource_type as i8)
        .with_resource_name(text(&acl.name))
        .with_pattern_type(acl.pattern_type as i8)
        .with_principal(text(&acl.principal))
        .with_host(text(&acl.host))
        .with_operation(acl.operation as i8)
        .with_permission_type(acl.permission as i8)
}
