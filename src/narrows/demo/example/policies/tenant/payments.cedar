@id("grants-decide")
permit (principal, action, resource);

@id("dual-control")
@obligation("second_approver:treasury")
forbid (principal, action == Action::"pay.release_payment", resource);
