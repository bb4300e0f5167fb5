# The journal of what each installation changed, and the way to undo one.

$ServiceKey = 'SYSTEM\CurrentControlSet\Services\mlx4_bus'
$EventLogKey = 'SYSTEM\CurrentControlSet\Services\EventLog\System\mlx4_bus'
# Only administrators can write here, which matters because the journal holds a driver's path.
$JournalKey = 'SOFTWARE\mlx4_bus'
$JournalVersion = 2

# The name under which Windows has published this very INF, such as oem7.inf, if it has.
function Find-Package([string] $Inf) {
    $hash = (Get-FileHash -LiteralPath $Inf).Hash
    Get-PublishedInf |
        Where-Object { (Get-FileHash -LiteralPath $_.FullName).Hash -eq $hash } |
        Select-Object -First 1 -ExpandProperty Name
}

# The published names of all this project's packages, whichever build they are of.
function Get-OurPackage {
    Get-PublishedInf | Select-String -SimpleMatch '"The mlx4_bus project"' -List | ForEach-Object Filename
}

# Says whether Windows must restart.
function Remove-Package([string] $Name) {
    $status = Invoke-PnpUtil /delete-driver $Name /uninstall
    if ($status -notin 0, $RestartRequired) { throw "pnputil could not remove ${Name}: status $status." }
    $status -eq $RestartRequired
}

function Test-OurService {
    [bool] (Get-RegistryValue $ServiceKey |
            Where-Object { $_.Name -eq 'DisplayName' -and $_.Data -like '*InfiniBand tracing bus driver*' })
}

# An installation by hand has saved no values. Windows' own image is then the one to go back to.
function Restore-InBoxService {
    $image = 'System32\drivers\mlx4_bus.sys'
    if (-not (Test-OurService) -or -not (Test-SystemFile $image)) { return }
    Set-RegistryValue $ServiceKey @{ Name = 'ImagePath'; Kind = 'ExpandString'; Data = $image }
    Set-RegistryValue $ServiceKey @{ Name = 'DisplayName'; Kind = 'String'; Data = 'Mellanox ConnectX Bus Enumerator' }
    Set-RegistryValue $EventLogKey @{ Name = 'EventMessageFile'; Kind = 'ExpandString'; Data = "%SystemRoot%\$image" }
}

# The record of one installation. It starts with the values that the INF overwrites.
function New-Change {
    $overwritten = 'ImagePath', 'DisplayName', 'Start', 'ErrorControl', 'Group'
    @{
        Package      = $null
        Service      = @(Get-RegistryValue $ServiceKey | Where-Object Name -in $overwritten)
        EventLog     = @(Get-RegistryValue $EventLogKey)
        Certificates = @()
        Policies     = @()
    }
}

function Read-Journal {
    $saved = Get-RegistryValue $JournalKey | Where-Object Name -eq 'Journal'
    if (-not $saved) { return }
    $journal = ConvertFrom-Json $saved.Data
    if ($journal.Version -notin 1..$JournalVersion) {
        throw "A later release installed the driver (journal version $($journal.Version)). Use its uninstall.ps1."
    }
    # Version 1 did not save the event log's values.
    if ($journal.Version -eq 1) { $journal.Changes | Add-Member EventLog @() }
    $journal.Changes
}

function Write-Journal([object[]] $Changes) {
    if (-not $Changes) { return Remove-RegistryKey $JournalKey }
    $json = ConvertTo-Json @{ Version = $JournalVersion; Changes = $Changes } -Depth 9 -Compress
    Set-RegistryValue $JournalKey @{ Name = 'Journal'; Kind = 'String'; Data = $json }
}

# Reverses one installation, and says whether Windows must restart. It is safe to repeat.
function Undo-Change($Change) {
    foreach ($policy in $Change.Policies) {
        foreach ($value in $policy.Values) { Set-RegistryValue $policy.Key $value }
    }

    # Windows reuses the names of deleted packages, so the name alone proves nothing.
    $restart = $Change.Package -in @(Get-OurPackage) -and (Remove-Package $Change.Package)

    # The in-box service exists before any device uses it, so Windows may not set it up again.
    # If Windows or a newer vendor's package has, its values are the right ones.
    if (Test-OurService) {
        foreach ($value in $Change.Service) { Set-RegistryValue $ServiceKey $value }
        foreach ($value in $Change.EventLog) { Set-RegistryValue $EventLogKey $value }
    }

    foreach ($certificate in $Change.Certificates) {
        if (Get-Certificate $certificate.Store | Where-Object Thumbprint -eq $certificate.Thumbprint) {
            Remove-Certificate $certificate.Store $certificate.Thumbprint
        }
    }
    $restart
}
