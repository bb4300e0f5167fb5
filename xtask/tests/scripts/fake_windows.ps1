# Takes the place of the package's setup/windows.ps1: a small model of Windows, which is kept in
# machine.json, in the current folder, from one script to the next.

$Machine = Get-Content machine.json -Raw | ConvertFrom-Json -AsHashtable
$Service = 'SYSTEM\CurrentControlSet\Services\mlx4_bus'
$EventLog = 'SYSTEM\CurrentControlSet\Services\EventLog\System\mlx4_bus'
$Clock = @{ Start = (Get-Date).AddDays($Machine.ClockDays); Seconds = 0 }

function Save-Machine { ConvertTo-Json $Machine -Depth 9 | Set-Content machine.json }

function Test-Elevated { $Machine.Elevated }
function Get-WindowsBuild { $Machine.Build }
function Get-BootOptions { $Machine.BootOptions }
function Get-Clock { $Clock.Start.AddSeconds($Clock.Seconds) }
function Wait-Moment { $Clock.Seconds += 20 }
function Get-DeviceInf($InstanceId) { (@($Machine.Devices; Get-Miniport) | Where-Object InstanceId -eq $InstanceId).Inf }
function Get-DeviceChild($InstanceId) { $Machine.Children[$InstanceId] ?? @() }
function Get-NetworkAdapter { $Machine.Network | ForEach-Object { [pscustomobject] $_ } }
function Test-SystemFile { [bool] $Machine.InBoxInf }
function Get-PublishedInf { Get-ChildItem INF }

# A card that is being started again is absent, and shows no problem.
function Get-Device {
    $Machine.Devices | Where-Object { -not $_.Image -or $Clock.Seconds -ge $Machine.StartSeconds } |
        ForEach-Object { [pscustomobject] $_ }
    Get-Miniport
}

# While this project's driver runs, each InfiniBand port has a child, with the latest miniport.
function Get-Miniport {
    if (-not ($Machine.Devices | Where-Object Image) -or $Clock.Seconds -lt $Machine.StartSeconds) { return }
    $inf = Get-PublishedInf | Select-String 'mlx4_ipoib.sys' -List | Select-Object -Last 1 | ForEach-Object Filename
    1..$Machine.LinkLayers.Count | Where-Object { $Machine.LinkLayers[$_ - 1] -eq 'InfiniBand' } | ForEach-Object {
        $problem = $inf ? $Machine.IpoibProblems[$_ - 1] : 28
        [pscustomobject] @{
            InstanceId = "MLX4_BUS\IPOIB\$_"; Name = "IPoIB $_"; Service = 'mlx4_ipoib'
            Problem = $problem; Inf = $inf; Image = ''
        }
    }
}

function Get-DriverStatus {
    Get-Device | Where-Object { $_.Image -and -not $_.Problem } | ForEach-Object {
        $path = '\\?\' + $_.InstanceId.Replace('\', '#').ToLower() + '#{5c1e7a52}'
        $ports = $Machine.LinkLayers | ForEach-Object { [pscustomobject] @{ link_layer = $_ } }
        [pscustomobject] @{ path = $path; image = $_.Image; ports = $ports }
    }
}

function Set-Text($Key, $Name, $Text) { Set-RegistryValue $Key @{ Name = $Name; Kind = 'String'; Data = $Text } }

# Starts whatever the service names, unless an image of that name cannot be unloaded.
function Start-Card($Card) {
    $path = $Machine.Registry[$Service].ImagePath[1]
    $Card.Image, $Card.Problem = switch -Wildcard ($path) {
        { -not $Card.Inf } { '', 28; break }
        { $Machine.StuckImage } { $Machine.StuckImage, 0; break }
        '*drivers\mlx4_bus.sys' { '', $Machine.InBoxProblem; break }
        { Test-Path "INF/$($path.Split('\')[1])" } { $Machine.PackageImage, $Machine.StartProblem; break }
        default { '', 39 }
    }
}

function Use-Package($Name) {
    if ($Name -like 'oem*') {
        Set-Text $Service ImagePath "store\$Name"
        Set-Text $Service DisplayName "@$Name,%ServiceName%;ConnectX InfiniBand tracing bus driver"
        Set-Text $EventLog EventMessageFile "store\$Name"
    } elseif ($Machine.SetsUpInBoxService) {
        Set-Text $Service ImagePath 'drivers\mlx4_bus.sys'
        Set-Text $Service DisplayName 'In-box'
        Set-Text $EventLog EventMessageFile 'drivers\mlx4_bus.sys'
    }
    foreach ($card in $Machine.Devices | Where-Object InstanceId -match 'DEV_1003') {
        $card.Inf = $Name
        Start-Card $card
    }
}

function Invoke-PnpUtil($Verb, $Subject) {
    $status = $Machine.Status[$Verb] ?? $Machine.Status[(Split-Path $Subject -Leaf)] ?? 0
    if ($status -notin 0, 3010) { return $status }
    if ($Verb -eq '/add-driver') {
        $name = (Find-Package $Subject) ?? "oem$(@(Get-PublishedInf).Count).inf"
        Copy-Item -LiteralPath $Subject INF/$name
        if ($Subject -like '*mlx4_ipoib.inf') { return $status }
        if ($Machine.Outranked) { return 259 }
        Use-Package $name
    } elseif ($Verb -eq '/delete-driver') {
        # The devices move to the next best package at once.
        Remove-Item INF/$Subject
        $rest = @(Get-PublishedInf | Select-String 'mlx4_bus.sys' -List | ForEach-Object Filename)
        if ($Subject -in $Machine.Devices.Inf) { Use-Package @($Machine.InBoxInf; $rest)[-1] }
    } elseif ($Verb -eq '/restart-device') {
        Start-Card ($Machine.Devices | Where-Object InstanceId -eq $Subject)
    }
    Save-Machine
    if ($Machine.DiesAfter -eq $Verb) { [Environment]::Exit(9) }
    $status
}

function Set-DeviceDriver($HardwareId, $Inf) {
    if ($HardwareId -eq 'PCI\VEN_15B3&DEV_1003') { Use-Package (Find-Package $Inf) }
    Save-Machine
    $false
}

function Get-Certificate($Store) {
    $Machine.Certificates | Where-Object Store -eq $Store | ForEach-Object { [pscustomobject] $_ }
}

function Add-Certificate($Store, $File) {
    $certificate = [Security.Cryptography.X509Certificates.X509Certificate2]::new($File)
    $Machine.Certificates += @{ Store = $Store; Thumbprint = $certificate.Thumbprint; Subject = $certificate.Subject }
    Save-Machine
}

function Remove-Certificate($Store, $Thumbprint) {
    $Machine.Certificates = @($Machine.Certificates | Where-Object { $_.Store -ne $Store -or $_.Thumbprint -ne $Thumbprint })
    Save-Machine
}

function Get-RegistryValue($Key) {
    $values = $Machine.Registry[$Key] ?? @{}
    foreach ($name in $values.Keys) {
        [pscustomobject] @{ Name = $name; Kind = $values[$name][0]; Data = $values[$name][1] }
    }
}

function Set-RegistryValue($Key, $Value) {
    $Machine.Registry[$Key] ??= @{}
    $Machine.Registry[$Key][$Value.Name] = $Value.Kind, $Value.Data
    Save-Machine
}

function Remove-RegistryKey($Key) {
    $Machine.Registry.Remove($Key)
    Save-Machine
}
